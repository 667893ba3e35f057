"""Keep the outcomes of an unfinished search, so that it can resume."""

import os
import pickle
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from bugbook.system import cache, snapshots
from bugbook.system.secrets import redact
from bugbook.trials.outcomes import Outcome

LASTS = 24 * 3600  # Seconds. What a test takes from the network may change too.


class Journal:
    """`circumstances` is all that outcomes depend on, besides each one's own key and the files
    that a test reads in place: those that it was seen to open, and all under `in_place`.
    """

    def __init__(self, circumstances: object, in_place: Iterable[str | Path]) -> None:
        helpers = [path.stat().st_mtime_ns for path in sorted(cache.PACKAGE.glob("*/*.py"))]
        self._folder = cache.folder("searches") / cache.digest(circumstances, helpers)
        self.outcomes: dict[str, Outcome] = {}
        with suppress(OSError):
            begun = (self._folder / "begun").stat().st_mtime
            for record in self._folder.glob("*.trial"):
                with suppress(Exception):  # What cannot be read is run again.
                    self.outcomes[record.stem] = pickle.loads(record.read_bytes())
            read = {path for outcome in self.outcomes.values() for path in outcome.read}
            changes = map(_last_change, _all_under([*read, *in_place]))
            if time.time() - begun > LASTS or any(change >= begun for change in changes):
                self.outcomes = {}
        if not self.outcomes:
            self.discard()
            cache.write(self._folder / "begun", "")

    def add(self, key: str, outcome: Outcome) -> None:
        text = repr((outcome.failure, outcome.out, outcome.err, outcome.parts, outcome.warnings))
        if redact(text) == text:  # A masked outcome could be judged wrongly, so none is kept.
            cache.write(self._folder / f"{key}.trial", pickle.dumps(outcome))

    def discard(self) -> None:
        """A finished search is never replayed."""
        snapshots.remove(self._folder)


def _all_under(paths: Iterable[str | Path]) -> Iterator[Path]:
    for path in map(Path, paths):
        yield path
        yield from (Path(entry.path) for entry in snapshots.walk(path))


def _last_change(path: Path) -> float:
    """Unlike the time of the last write, this one cannot be set. A removal changes the folder's."""
    return next(os.stat(p).st_ctime for p in (path, *path.parents) if os.path.exists(p))
