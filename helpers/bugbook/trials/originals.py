"""Where the operating system cannot deny a write, keep the user's files safe in another way."""

import os
import shutil
import tempfile
from contextlib import suppress

from bugbook.system import cache, snapshots
from bugbook.system.errors import BugbookError
from bugbook.system.text import listed
from bugbook.trials.inventory import Inventory


class Originals:
    """A copy of the project's files, made before any trial. It outlives a search that is killed."""

    def __init__(self, inventory: Inventory) -> None:
        self._stamps = inventory.stamps
        self._folder = tempfile.mkdtemp(prefix="originals-", dir=cache.folder("edits"))
        for file in inventory.files.intersection(self._stamps):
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
                "If the test must write there, use --share"
            )

    def close(self) -> None:
        self.check()
        shutil.rmtree(self._folder)


def _stamp(file: str) -> str:
    with suppress(OSError):
        return snapshots.stamp(os.stat(file))
    return ""
