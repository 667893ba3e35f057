"""Decide which of the user's files a trial gets a copy of, and which it reads in place."""

import copy
import os
import re
import shutil
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from bugbook.system import cache, processes, snapshots
from bugbook.system.errors import BugbookError
from bugbook.system.wording import option
from bugbook.trials.repositories import git_folders

MOST_FILES, MOST_BYTES = 10_000, 250_000_000
MOST_LISTED = 300_000  # Folders deeper than those that hold so many entries are not even listed.
MOST_LINKS = 50_000  # In one folder.
MOST_SETTINGS, MOST_BYTES_OF_A_SETTING = 100, 1_000_000  # The first is for one folder.
NOT_COPIED = {".hg", ".svn", "node_modules"}
# A trial has its own Python and caches. A folder with one of these marks is a virtualenv, a conda
# environment or a tool's cache.
MARKS_OF_A_TOOL = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}
LEFT_BY_A_TOOL = ("__pycache__", ".ipynb_checkpoints")
MARKS_OF_A_PROJECT = (".git", "pyproject.toml", "setup.py")
# Variables that say where a library keeps what it builds, and where it keeps its settings.
CACHES = re.compile(r".*CACHE.*|HF_HOME")
SETTINGS = re.compile(r"XDG_(CONFIG|DATA|STATE)_HOME|.*_HOME_DIR|KERAS_HOME|MPLCONFIGDIR")


class Inventory:
    """Everything under `roots` is copied, less the largest parts until it fits the limits.

    So are the settings in the home. Whatever else is in or above those folders is `linked` where
    the operating system can deny writes through a link, and is otherwise `left_out`. With `alone`,
    nothing outside the roots is looked at.
    """

    def __init__(
        self, roots: Iterable[Path], share: Sequence[str] = (), alone: bool = False
    ) -> None:
        self.shared = [Path(os.path.abspath(os.path.expanduser(path))) for path in share]
        for path in self.shared:
            if not path.exists():
                raise BugbookError(
                    f"{option('--share', str(path))}: there is no such file or folder"
                )
        roots, self._alone = set(roots), alone
        self.roots = sorted(root for root in roots if not roots.intersection(root.parents))
        self._prefixes = tuple(os.path.join(root, "") for root in self.roots)
        self.folders: set[str] = set()
        self.files: set[str] = set()
        self.repositories: list[str] = []  # Each .git, which is copied without its objects.
        self.stamps: dict[str, str] = {}  # Of the files in the roots, the large ones too.
        # A library's cache starts empty, since it would hold what other releases have left.
        self._caches = {os.path.expanduser("~/.cache"), *_places(CACHES)}
        self.folders |= {os.path.expanduser("~/.cache"), *filter(os.path.isdir, self._caches)}
        self._keep_what_fits(self._groups(roots))
        for folder in () if alone else (Path.home(), Path.home() / ".config"):
            for name in _names(folder):
                if (name.startswith(".") or folder.name == ".config") and name != ".git":
                    self._keep_settings(f"{folder}/{name}")
        for place in () if alone else _places(SETTINGS):
            self._keep_settings(place)
        self._arrange()

    def holds(self, path: str) -> bool:
        return f"{path}/".startswith(self._prefixes)

    def with_copy_of(self, path: str) -> "Inventory | None":
        """One in which a test can write to `path`. None if it cannot be made so."""
        is_file = os.path.isfile(path)
        if is_file and os.path.getsize(path) > shutil.disk_usage(cache.root()).free / 20:
            return None
        opened = copy.copy(self)
        opened.files = self.files | ({path} if is_file else set())
        parent = next(filter(Path.is_dir, (Path(path), *Path(path).parents)))
        opened.folders = self.folders | {str(parent)}
        opened._arrange()
        is_new = (opened.files, opened.folders) != (self.files, self.folders)
        has_lost_links = self.linked and opened.left_out != self.left_out
        return opened if is_new and not has_lost_links else None

    def _groups(self, roots: set[Path]) -> dict[tuple[str, str], list[str]]:
        """Files by top folder and suffix, so that a data set goes and the code beside it stays."""
        groups: dict[tuple[str, str], list[str]] = defaultdict(list)
        starts = [str(root) for root in sorted(roots) if not self.is_shared(str(root))]
        groups["", ".py"] = [path for path in starts if os.path.isfile(path)]
        # Each with its top folder, and the real folders above it, to which a link must not return.
        pending = deque((path, "", frozenset[str]()) for path in starts if os.path.isdir(path))
        skipped, listed = {*map(str, self.shared), str(cache.root()), *starts}, 0
        while pending and listed <= MOST_LISTED:
            folder, top, above = pending.popleft()
            if top and os.path.ismount(folder):  # Such as Google Drive, which is slow even to list.
                continue
            real, entries = os.path.realpath(folder), []
            with suppress(OSError):  # What we may not read, the test may not either.
                entries = list(os.scandir(folder))
            if real in above or (top and any(entry.name in MARKS_OF_A_TOOL for entry in entries)):
                continue
            self.folders.add(folder)
            listed += len(entries)
            for entry in entries:
                if entry.name in (*NOT_COPIED, *LEFT_BY_A_TOOL) or entry.path in skipped:
                    continue
                with suppress(OSError):  # A link to itself.
                    if entry.name == ".git":
                        self.repositories += [entry.path] if git_folders(entry.path) else []
                    elif entry.is_file():
                        groups[top or folder, os.path.splitext(entry.name)[1]].append(entry.path)
                    elif entry.is_dir() and folder != "/" and not _is_for_settings(entry):
                        pending.append((entry.path, top or entry.path, above | {real}))
        return groups

    def _keep_what_fits(self, groups: dict[tuple[str, str], list[str]]) -> None:
        sizes: dict[str, int] = {}
        # Code first, then the smaller groups.
        for _, paths in sorted(groups.items(), key=lambda g: (g[0][1] != ".py", len(g[1]))):
            if len(sizes) + len(paths) > MOST_FILES:
                top = os.path.commonpath(paths)  # One link can then stand for them all.
                self.folders -= {f for f in self.folders if f"{f}/".startswith(f"{top}/")}
                continue
            for path in filter(lambda path: os.access(path, os.R_OK), paths):
                status = os.stat(path)
                sizes[path], self.stamps[path] = status.st_size, snapshots.stamp(status)
        room = MOST_BYTES
        for path in sorted(sizes, key=lambda path: (sizes[path], path)):
            if (room := room - sizes[path]) >= 0:
                self.files.add(path)
        if len(self.folders) > MOST_FILES:  # Empty ones matter little, and can be very many.
            self.folders = set(sorted(self.folders, key=len)[:100])
        self.folders |= {str(root) for root in self.roots if root.is_dir()}

    def _keep_settings(self, path: str) -> None:
        """A file, or the files at the top of a folder."""
        names = _names(path)
        if path in self._caches or len(names) > MOST_SETTINGS or MARKS_OF_A_TOOL & set(names):
            return
        self.folders |= {path} if os.path.isdir(path) else set()
        for file in [path, *(f"{path}/{name}" for name in names)]:
            is_readable = os.path.isfile(file) and os.access(file, os.R_OK)
            if is_readable and os.path.getsize(file) < MOST_BYTES_OF_A_SETTING:
                self.files.add(file)

    def _arrange(self) -> None:
        """Add the folders above all that is kept, and see what else they hold."""
        self.files = {file for file in self.files if not self.is_shared(file)}
        kept = {*self.files, *self.repositories, *map(str, self.shared), *self._caches}
        above = {*self.folders, *map(os.path.dirname, kept)}
        above |= {str(parent) for folder in above for parent in Path(folder).parents}
        self.folders = {folder for folder in above if not self.is_shared(folder)}
        kept |= {*self.folders, str(cache.root())}
        self.linked: list[str] = []
        self.left_out: list[str] = []
        for folder in sorted(self.folders):
            is_ours = self.holds(folder)
            in_cache = any(map(Path(folder).is_relative_to, self._caches))
            if not is_ours and (self._alone or in_cache):
                continue
            paths = [os.path.join(folder, name) for name in _names(folder)]
            rest = [p for p in paths if p not in kept and not p.endswith(LEFT_BY_A_TOOL)]
            if processes.can_deny_writes() and len(rest) <= (MOST_LINKS if is_ours else 5000):
                self.linked += [path for path in rest if not is_of_a_tool(path)]
            elif is_ours or Path(folder).is_relative_to(Path.home()):
                self.left_out += [p for p in rest if len(rest) > 100 or not is_of_a_tool(p)]

    def is_shared(self, path: str) -> bool:
        return any(map(Path(path).is_relative_to, self.shared)) if self.shared else False


def project_around(folder: Path) -> Path:
    """The project that `folder` is in, so that a path such as ../data is found. Else itself."""
    for candidate in (folder, *folder.parents):
        if Path.home().is_relative_to(candidate):
            break
        if any((candidate / mark).exists() for mark in MARKS_OF_A_PROJECT):
            return candidate
    return folder


def _places(names: re.Pattern[str]) -> set[str]:
    values = (value for name, value in os.environ.items() if names.fullmatch(name))
    return {os.path.normpath(value) for value in values if value.startswith("/")}


def _names(folder: str | Path) -> list[str]:
    with suppress(OSError):
        return sorted(os.listdir(folder))
    return []


def is_of_a_tool(path: str) -> bool:
    return any(os.path.exists(f"{path}/{mark}") for mark in MARKS_OF_A_TOOL)


def _is_for_settings(folder: os.DirEntry[str]) -> bool:
    return folder.name.startswith(".") and Path(folder.path).parent == Path.home()
