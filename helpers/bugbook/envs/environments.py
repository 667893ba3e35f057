"""Build, verify and remove virtual environments in the cache.

An environment counts as built once its manifest is written, which happens last. It has one user at
a time, so that an edit to a library reaches no one else. A second user gets a second copy.
"""

import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bugbook.envs import installer, sharing
from bugbook.envs.pins import name_of
from bugbook.system import cache, snapshots

MANIFEST = "bugbook-files.json"
SCRATCH = "scratch-*"
BYTECODE_HOOK = cache.PACKAGE / "inside/bytecode.py"
# Whatever uv.toml says: `sharing` knows how to undo hard links, and clones need no undoing.
LINK_MODE = f"--link-mode={'clone' if sys.platform == 'darwin' else 'hardlink'}"


class Environment:
    """A folder in the cache that is ours alone, and safe from pruning, until it is closed."""

    linked = False  # Whether its files stay uv's hard links, since nothing can write to them.

    def __init__(self, name: str) -> None:
        for copy in itertools.count(1):
            self.path = cache.folder("envs") / (name if copy == 1 else f"{name}-{copy}")
            with suppress(BlockingIOError):
                self._claim = cache.mutex(self.path.name, wait=False)
                break
        self.python = self.path / "bin/python"

    @property
    def packages(self) -> Path:
        return next(self.path.glob("lib/python*/site-packages"))

    def create(self, interpreter: Path) -> None:
        """Start afresh, with no packages."""
        _remove(self.path)
        installer.uv("venv", "--no-project", "--python", interpreter, self.path)
        shutil.copyfile(BYTECODE_HOOK, self.packages / "_bugbook_bytecode.py")
        (self.packages / "_bugbook_bytecode.pth").write_text("import _bugbook_bytecode\n")

    def install(self, pinned: str, *options: str, again: Sequence[str] = ()) -> None:
        """Hold exactly the `pinned` requirements. Those named in `again` are installed anew."""
        before = {info for name, info in self.installed().items() if name not in again}
        anew = [f"--reinstall-package={name}" for name in again]
        installer.install(self.path, pinned, LINK_MODE, *options, *anew)
        if spoiled := self._separate(before):
            installer.uv("cache", "clean", "--cache-dir", cache.folder("wheels"), *spoiled)
            self.install(pinned, *options, again=spoiled)

    def add(self, requirement: str, *options: str) -> None:
        """Install one more requirement, and what it needs."""
        before = set(self.installed().values())
        installer.uv("pip", "install", "--python", self.python, LINK_MODE, *options, requirement)
        self._separate(before)

    def installed(self) -> dict[str, Path]:
        """Each package's .dist-info folder."""
        found = self.packages.glob("*.dist-info")
        return {name_of(info.stem.partition("-")[0]): info for info in found}

    def versions(self) -> dict[str, str]:
        return {name: info.stem.partition("-")[2] for name, info in self.installed().items()}

    def seal(self) -> None:
        cache.write(self.path / MANIFEST, json.dumps(snapshots.take(self.path)))

    def is_whole(self) -> bool:
        """Whether it was built, and has not been changed since."""
        changes = self._changes()
        return changes is not None and not any(changes) and self.python.exists()

    def set_edits_aside(self) -> Path | None:
        """Move the files that someone has changed or added to a folder of their own."""
        names = [*itertools.chain(*self._changes() or [])]
        edited = [name for name in names if (self.path / name).is_file()]
        if not edited:
            return None
        kept = cache.folder("edits") / f"{self.path.name}-{time.strftime('%Y%m%d-%H%M%S')}"
        for name in edited:
            (kept / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).rename(kept / name)
        return kept

    def discard(self) -> None:
        _remove(self.path)
        self._claim.close()

    def close(self) -> None:
        self._claim.close()

    def _separate(self, before: set[Path]) -> list[str]:
        """Returns the packages whose files in the cache are not the release's any more."""
        new = {name: info for name, info in self.installed().items() if info not in before}
        return sharing.written_to(new) if self.linked else sharing.separate(new)

    def _changes(self) -> snapshots.Changes | None:
        try:
            sealed = json.loads((self.path / MANIFEST).read_bytes())
        except (OSError, ValueError):
            return None
        added, altered = snapshots.changes(self.path, sealed)
        # Python run with -I, and compilers such as numba, keep caches beside the source.
        return snapshots.Changes(
            [n for n in added if n != MANIFEST and "__pycache__" not in n], altered
        )


class Scratch(Environment):
    """An environment for one use. If its owner is killed, the next such one removes it."""

    def __init__(self) -> None:
        remove_idle(SCRATCH)
        super().__init__(SCRATCH.replace("*", os.urandom(4).hex()))

    def close(self) -> None:
        self.discard()
        (cache.folder("mutexes") / self.path.name).unlink(missing_ok=True)


def cached() -> list[Path]:
    return sorted(path for path in cache.root().glob("envs/*") if path.is_dir())


def disk_usage(*folders: Path) -> tuple[list[int], int]:
    """Bytes on disk for each folder, and for all, counting a file with several links once."""
    known: dict[int, int] = {}
    sizes = []
    for folder in folders:
        files = {entry.inode(): entry for entry in snapshots.walk(folder) if not entry.is_dir()}
        for inode in files.keys() - known.keys():
            with suppress(FileNotFoundError):
                known[inode] = 512 * files[inode].stat(follow_symlinks=False).st_blocks
        sizes.append(sum(known.get(inode, 0) for inode in files))
    return sizes, sum(known.values())


def remove_idle(pattern: str) -> list[str]:
    """Remove the environments that match and are not in use. Returns their names."""
    removed = []
    for path in list(cache.folder("envs").glob(pattern)):
        with suppress(BlockingIOError), cache.mutex(path.name, wait=False):
            _remove(path)
            removed.append(path.name)
    return removed


def prune() -> list[str]:
    """Remove every idle environment and, if none is in use, the wheels and bytecode they share."""
    removed = remove_idle("*")
    if not cached():
        # Only our own wheel cache, even if UV_CACHE_DIR names another.
        installer.uv("cache", "clean", "--cache-dir", cache.folder("wheels"))
        for name in ("bytecode", "ipython", "libraries", "searches"):
            shutil.rmtree(cache.root() / name, ignore_errors=True)
    return removed


def _remove(path: Path) -> None:
    if not path.is_symlink():  # First, so that what a kill leaves behind does not count as built.
        (path / MANIFEST).unlink(missing_ok=True)
    if path.exists():  # This is twice as fast as Python, and several can run at once.
        subprocess.run(["/bin/rm", "-rf", path], capture_output=True)
    snapshots.remove(path)
