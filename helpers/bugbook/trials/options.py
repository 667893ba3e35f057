"""The options that all searches share, by their names in Python and on the command line."""

from collections.abc import Sequence
from dataclasses import dataclass

FLAGS = {
    "companions": "--with",
    "python": "--python",
    "match": "--match",
    "timeout": "--timeout",
    "source": "--allow-source",
    "share": "--share",
    "device": "--device",
}


@dataclass(frozen=True)
class Options:
    companions: Sequence[str] = ()  # Requirements, `-r FILE`, and folders of local projects.
    python: str | None = None
    match: str | None = None
    timeout: float | None = None
    source: bool = False
    share: Sequence[str] = ()
    device: str = "auto"
    jobs: int | None = None

    def flags(self) -> list[str]:
        """Those that can change the answer, as they would be typed."""
        words = []
        for name, flag in FLAGS.items():
            if (value := getattr(self, name)) is True:
                words.append(flag)
            elif value and value != getattr(Options, name):
                values = value if isinstance(value, list | tuple) else [value]
                words += [f"{flag}={each}" for each in values]
        return words
