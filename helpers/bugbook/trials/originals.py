"""Where the operating system cannot deny a write, keep the user's files safe in another way."""

import os
import re
import shutil
import tempfile
from contextlib import suppress
from itertools import accumulate, islice
from pathlib import Path

from bugbook.system import cache, snapshots
from bugbook.system.errors import BugbookError
from bugbook.system.text import listed
from bugbook.system.wording import option
from bugbook.trials.inventory import MOST_BYTES, MOST_FILES, Inventory

# In quotes, where it may have spaces, and as a word of a command or a URL.
PATHS = (r"""['"](/[^'"\n]{1,500})['"]""", r"""(?<![\w.~/])/*(/[^\s'":,;()]+)""")


class Originals:
    """A copy of the user's files, made before any trial. It outlives a search that is killed.

    It has the project's files, and others that the test's `text` or a variable names.
    """

    def __init__(self, inventory: Inventory, text: str) -> None:
        named = [f for f in _named(text) if not inventory.holds(f) and not inventory.is_shared(f)]
        self._stamps = inventory.stamps | {file: _stamp(file) for file in named}
        self._folder = tempfile.mkdtemp(prefix="originals-", dir=cache.folder("edits"))
        named.sort(key=os.path.getsize)
        sizes = accumulate(map(os.path.getsize, named))
        fitting = [file for file, size in zip(named, sizes, strict=True) if size < MOST_BYTES]
        for file in [*inventory.files.intersection(inventory.stamps), *fitting]:
            os.makedirs(os.path.dirname(self._folder + file), exist_ok=True)
            shutil.copy2(file, self._folder + file)

    def check(self) -> None:
        """Stop the search if a real file has changed."""
        if changed := [file for file, stamp in self._stamps.items() if _stamp(file) != stamp]:
            kept = [self._folder + file for file in changed if os.path.exists(self._folder + file)]
            where = f"The original is kept as {listed(kept)}" if kept else ""
            raise BugbookError(
                f"{listed(map(os.path.relpath, changed))} changed during the search, and this "
                f"system cannot deny a test's writes. {where or 'It was too large to copy'}. "
                f"If the test must write there, use {option('--share')}"
            )

    def close(self) -> None:
        self.check()
        shutil.rmtree(self._folder)


def _named(text: str) -> set[str]:
    """The files that have an absolute path there, and those at the top of such a folder."""
    home = Path.home()
    paths = {Path(found) for pattern in PATHS for found in re.findall(pattern, text)}
    # Other variables lead to the files of programs, which change by themselves.
    paths |= {Path(v) for v in os.environ.values() if v.startswith(f"{home}/") and "/." not in v}
    found: set[str] = set()
    for path in paths:
        if path.parts[2:] and path.parts[1] not in ("dev", "proc", "sys"):
            with suppress(OSError, ValueError):
                inside = islice(path.glob("[!.]*"), MOST_FILES)
                found.update(
                    str(f) for f in (path, *inside) if f.is_file() and os.access(f, os.R_OK)
                )
    return found


def _stamp(file: str) -> str:
    with suppress(OSError):
        return snapshots.stamp(os.stat(file))
    return ""
