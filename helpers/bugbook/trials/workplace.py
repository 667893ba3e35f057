"""A private copy of the user's files, home and caches, put back as it was for every trial.

The copy mirrors absolute paths, so /a/b is TOP/a/b, and relative paths between folders hold.
"""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

from bugbook.envs.environments import Scratch
from bugbook.system import cache, snapshots
from bugbook.trials import repositories
from bugbook.trials.inventory import CACHES, SETTINGS, Inventory

# Downloads are the same whichever release asked for them.
DOWNLOADS = re.compile(
    r"(HF_(HUB|XET)|HUGGINGFACE_HUB|TRANSFORMERS|TIKTOKEN)_CACHE(_DIR)?|TORCH_HOME"
)


class Workplace:
    def __init__(self, inventory: Inventory) -> None:
        self.inventory, self._scratch = inventory, Scratch()
        self.top = str(self._scratch.path)
        self.is_whole = True  # False once a test has changed what a build left here.
        self._clean: snapshots.Snapshot | None = None

    def close(self) -> None:
        self._scratch.close()

    def at(self, real: str | Path) -> Path:
        return Path(self.top + str(real))

    def translate(self, text: str) -> str:
        """An argument or a variable, with its absolute paths led into the copy."""
        places = {str(root): str(root) for root in self.inventory.roots if root.name}
        if os.path.realpath(typed := os.environ.get("PWD", "")) == os.getcwd() and len(typed) > 1:
            places[typed] = os.getcwd()  # The shell may have come here through a link.
        roots = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
        pattern = rf"""(?:(?<![^\s'"=:,])|(?<=://)|(?<=:///))({roots})(?![^\s'"/:,])"""
        return re.sub(pattern, lambda found: self.top + places[found[1]], text) if roots else text

    def prepare(self) -> None:
        """Make the copy or, if it is there, undo what the last trial did to it."""
        kept = self.inventory
        links = {*kept.linked, *map(str, kept.shared)}
        paths = whole = {*kept.folders, *kept.files, *kept.repositories, *links}
        if self._clean is not None:
            added, altered = snapshots.changes(self._scratch.path, self._clean)
            changed = ["/" + name for name in (*added, *altered)]
            used = {g for g in kept.repositories for p in changed if p.startswith(f"{g}/")}
            for path in sorted({*changed, *used}):
                snapshots.remove(self.at(path))
            paths = {"/" + name for name in altered if not f"/{name}".startswith(tuple(used))}
            self.is_whole &= paths <= whole
            paths = paths & whole | used
        for path in sorted(paths):
            self._place(path, path in links)
        if paths:
            self.keep()

    def keep(self) -> None:
        """Take the copy as it is now for its clean state."""
        self._clean = snapshots.take(self._scratch.path)

    def had(self, real: str) -> bool:
        """Whether the clean copy has this path, or a link that leads to it."""
        links = {*self.inventory.linked, *map(str, self.inventory.shared)}
        above = map(str, Path(real).parents)
        return real == "/" or real[1:] in (self._clean or {}) or not links.isdisjoint(above)

    def variables(self, given: Mapping[str, str], start: Path) -> dict[str, str]:
        """`given`, with the home and the libraries' caches led here. Downloads stay shared."""
        home = Path.home()
        caches = Path(given.get("XDG_CACHE_HOME") or home / ".cache")
        hub = Path(given.get("HF_HOME") or caches / "huggingface")
        models = given.get("HF_HUB_CACHE") or given.get("HUGGINGFACE_HUB_CACHE") or hub / "hub"
        shared = {
            "HF_HUB_CACHE": models,
            "HUGGINGFACE_HUB_CACHE": models,
            "HF_TOKEN_PATH": hub / "token",
            "TORCH_HOME": caches / "torch",
        }
        found = {name: str(path) for name, path in shared.items()} | dict(given)
        if paths := given.get("PYTHONPATH"):
            found["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
        # A real path can still be read, so none is led to a copy that may lack its file.
        is_complete = not any(map(self.inventory.holds, self.inventory.left_out[:100]))
        for name in (name for name in given if not DOWNLOADS.fullmatch(name)):
            value = found[name]
            if (CACHES.fullmatch(name) or SETTINGS.fullmatch(name)) and value.startswith("/"):
                found[name] = self.top + value
            elif name == "PYTHONPATH" or (is_complete and str(cache.root()) not in value):
                found[name] = self.translate(value)
        for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):  # As set in a git hook.
            found.pop(name, None)
        # git must not climb out of the copy, and take a repository above it for the test's.
        ceilings = os.pathsep.join([self.top, os.path.realpath(os.environ.get("TMPDIR", "/tmp"))])
        moved = {"HOME": str(self.at(home)), "PWD": str(self.at(start))}
        return found | moved | {"GIT_CEILING_DIRECTORIES": ceilings}

    def writable(self, variables: Mapping[str, str]) -> list[str]:
        """All that a trial with these variables may write to, as real paths."""
        precious = [*self.inventory.roots, Path.home(), cache.root()]
        precious += [Path(os.environ.get("UV_CACHE_DIR") or cache.root())]
        precious = [path.resolve() for path in precious]

        def is_free(place: Path) -> bool:
            return not any(path.is_relative_to(place) for path in precious)

        # CUDA writes to /proc. /dev has the accelerators, and shared memory.
        devices = ["/dev"] if is_free(Path("/dev")) else Path("/dev").glob("*")
        common = ["/proc", "/tmp", "/var/tmp", *devices, *_downloads(variables)]
        free = filter(is_free, (Path(place).resolve() for place in common if os.path.exists(place)))
        ours = [Path(self.top), cache.folder("bytecode"), *self.inventory.shared]
        return [*map(str, free), *(str(path.resolve()) for path in ours)]

    def make_room_for_downloads(self, variables: Mapping[str, str], denied: Sequence[str]) -> None:
        """Only a folder that exists can be allowed, so make one when it is first needed."""
        for folder, path in product(map(Path, _downloads(variables)), map(Path, denied)):
            if folder.is_relative_to(path) or path.is_relative_to(folder):
                folder.mkdir(parents=True, exist_ok=True)

    def _place(self, path: str, as_link: bool) -> None:
        here = self.top + path
        if path in self.inventory.folders:
            os.makedirs(here, exist_ok=True)
        elif as_link:
            if os.path.dirname(path) in self.inventory.folders:  # Else it is in a shared one.
                os.symlink(path, here)
        elif path in self.inventory.files:
            with suppress(FileNotFoundError):  # Programs remove their own settings at any time.
                shutil.copy2(path, here)
        else:
            repositories.copy(path, Path(here))


def _downloads(variables: Mapping[str, str]) -> list[str]:
    return [
        path for name, path in variables.items() if DOWNLOADS.fullmatch(name) and path[:1] == "/"
    ]
