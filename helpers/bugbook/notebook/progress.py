"""How far a download has got, as a bar that leaves nothing in a cell's outputs."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bugbook.envs import settings
from bugbook.envs.lockfile import Wheel
from bugbook.notebook import records
from bugbook.system.text import size

WIDTH = 30
UNPACKED_PER_BYTE = 2  # About how much larger a wheel's files are than the wheel.


class Downloads:
    """uv reports no bytes to a pipe, so this watches wheels unpack in its cache as they come."""

    def __init__(self, wheels: Sequence[Wheel]) -> None:
        self.total = sum(wheel.size for wheel in wheels)
        self._missing, self._done = list(wheels), 0
        self._cache = Path(settings.for_uv()["UV_CACHE_DIR"])
        self._stale = set(self._cache.glob(".tmp*"))  # Left there by builds that were killed.

    def done(self) -> int:
        """Exact for the wheels that have arrived, and an estimate for those on their way."""
        self._missing = [wheel for wheel in self._missing if not self._has_arrived(wheel)]
        missing = sum(wheel.size for wheel in self._missing)
        partial = min(self._unpacking() // UNPACKED_PER_BYTE, int(missing * 0.95))
        self._done = max(self._done, self.total - missing + partial)
        return self._done

    def _has_arrived(self, wheel: Wheel) -> bool:
        entry = f"{wheel.name}/{wheel.pin.partition('==')[2]}[-+]*.http"
        places = ("wheels-v*/pypi", "wheels-v*/index/*")
        return any(any(self._cache.glob(f"{place}/{entry}")) for place in places)

    def _unpacking(self) -> int:
        total = 0
        for top in set(self._cache.glob(".tmp*")) - self._stale:
            for folder, _, names in os.walk(top):
                with suppress(OSError):  # uv moves the folder once the wheel is whole.
                    total += sum(os.path.getsize(f"{folder}/{name}") for name in names)
        return total


class Bar:
    """An empty output that is then updated, since nbval compares outputs and ignores updates."""

    def __init__(self, title: str) -> None:
        self._title, self._name = title, os.urandom(8).hex()

    @staticmethod
    def can_be_seen() -> bool:
        return hasattr(records.shell(), "kernel") and not records.orders()

    def __enter__(self) -> "Bar":
        self._publish({}, update=False)
        return self

    def __exit__(self, *_: object) -> None:
        self._publish({}, update=True)

    def show(self, done: int, total: int) -> None:
        filled = WIDTH * done // total if total else WIDTH
        bar = "█" * filled + "░" * (WIDTH - filled)
        state = f"{size(done)} of {size(total)}" if done < total else "installing"
        self._publish({"text/plain": f"{self._title}  {bar}  {state}"}, update=True)

    def _publish(self, data: dict[str, str], update: bool) -> None:
        records.shell().display_pub.publish(
            data, transient={"display_id": self._name}, update=update
        )
