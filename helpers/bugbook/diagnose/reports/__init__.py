"""What the searches found, as data and as text."""
