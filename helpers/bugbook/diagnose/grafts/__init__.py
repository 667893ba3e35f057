"""Copy changes from one release into another, for `explain`."""
