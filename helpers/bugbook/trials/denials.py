"""Find out whether a test failed for want of a write that was denied, or a file that it lacks."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from bugbook.trials.inventory import is_of_a_tool
from bugbook.trials.workplace import Workplace

DENIED = re.compile(r"(?im)^.*(?:Permission ?denied|Read-only file system).*")
UNOPENED = re.compile(r"(?im)^.*(?:cannot be opened|(?:could not|cannot|failed to) open).*")
DATABASE = re.compile(r"readonly database|unable to open database file")
PATH_IN_TEXT = re.compile(r"""['"`]([^'"`\n]{1,500})['"`]|([^\s'"`:,()]*[/.][^\s'"`:,()]+)""")
UNNAMED = "a file that its error does not name"


def denied(said: str, databases: Sequence[str], start: Path, writable: Sequence[str]) -> str:
    """The path of a write that the system denied, from what native code has said of it."""
    if databases and DATABASE.search(said):
        return databases[-1]
    for line in DENIED.findall(said) + UNOPENED.findall(said):
        # A relative path counts only if it leads through a link.
        paths = list(_paths(line, start))
        for path in paths:
            nearest = next(p for p in (path, *path.parents) if os.path.exists(p))
            is_outside = not any(map(Path(os.path.realpath(path)).is_relative_to, writable))
            is_new_or_denied = DENIED.match(line) or nearest == path.parent
            is_program = nearest.is_file() and os.access(nearest, os.X_OK)
            if is_outside and is_new_or_denied and not is_program and os.access(nearest, os.W_OK):
                return str(path)
        if re.search(r"(?i)\b(?:os error|code:|errno =|strerror:) (13|Permission)", line):
            return "" if any(map(os.path.exists, paths)) else UNNAMED
    return ""


def lacked(message: str, workplace: Workplace, start: Path) -> str:
    """A path in `message` that the user has and the copy never had."""
    for path in map(str, _paths(message, start)):
        real = path.removeprefix(workplace.top)
        needed = real if os.path.exists(real) else os.path.dirname(real)  # For a new file.
        if real != path and real and os.path.exists(needed) and not workplace.had(needed):
            in_a_tool = any(map(is_of_a_tool, map(str, Path(real).parents)))
            return "" if in_a_tool else os.path.relpath(real)
    return ""


def _paths(text: str, start: Path) -> Iterator[Path]:
    for quoted, bare in PATH_IN_TEXT.findall(text[:20_000].replace("\0", " ")):
        yield Path(os.path.normpath(start / (quoted or bare.rstrip("."))))
