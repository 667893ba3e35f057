"""Keep a write to an installed file from reaching the wheel cache or another environment.

uv installs by hard link, so that all three are one file. Here each environment gets copies. Only
large native libraries, which are nearly all of torch's gigabytes, stay shared. Each of those has a
link in a store, and a fixed time that shows that nothing has written to it since.

A library from our own wheel cache is never replaced, so the name of its link means nothing. One
from the user's uv cache is replaced by a copy, which the store names by the hash of its bytes.
"""

import csv
import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from bugbook.system import cache, processes, snapshots

NATIVE_LIBRARY = re.compile(r"\.(so|dylib|a)(\.[\d.]+)?$")
COPIER = (sys.executable, "-I", "-S", str(cache.PACKAGE / "inside/copies.py"))
LARGE = 1_000_000
UNTOUCHED = 1_000_000_000  # September 2001, in seconds.


def recorded_files(info: Path) -> list[list[str]]:
    """Path, hash and size of each file of the package whose .dist-info folder this is."""
    return list(filter(None, csv.reader((info / "RECORD").read_text("utf-8").splitlines())))


def separate(packages: Mapping[str, Path]) -> list[str]:
    """Give these packages, named with their .dist-info folders, their own files.

    Returns those with a shared file that was written to, which must be fetched again.
    """
    spoiled, small = written_to(packages), []
    for info in packages.values():
        large = set(_large_libraries(info))
        paths = (f"{info.parent}/{name}" for name, *_ in recorded_files(info))
        small += [path for path in paths if path not in large]
        if not _wheel_cache_is_ours():  # The user's cache also feeds their own environments.
            for path in filter(_is_linked, large):
                _link_to_copy(path)
    if small:
        _copy_in_place(small)
    return spoiled


def written_to(packages: Mapping[str, Path]) -> list[str]:
    """The check in `separate` alone, for an environment that keeps uv's hard links."""
    if not _wheel_cache_is_ours():
        return []
    files = [(name, path) for name, info in packages.items() for path in _large_libraries(info)]
    with cache.mutex("libraries"):
        return sorted({name for name, path in files if _is_linked(path) and not _watch(path)})


def _large_libraries(info: Path) -> list[str]:
    files = ((f"{info.parent}/{name}", size) for name, *_, size in recorded_files(info))
    return [path for path, size in files if _is_large_library(path, size)]


def _wheel_cache_is_ours() -> bool:
    return Path(os.environ.get("UV_CACHE_DIR") or cache.root()).is_relative_to(cache.root())


def _is_large_library(path: str, recorded_size: str) -> bool:
    if not NATIVE_LIBRARY.search(path) or not os.path.exists(path):
        return False
    # The recorded size, where there is one, since a write may have emptied the file.
    return int(recorded_size or os.path.getsize(path)) > LARGE


def _copy_in_place(paths: list[str]) -> None:
    with tempfile.NamedTemporaryFile(prefix="bugbook-") as listing:
        listing.write(os.fsencode("\n".join(paths)))
        listing.flush()
        code, _, said = processes.run([*COPIER, listing.name], os.environ)
    if code:
        raise OSError(said.strip() or "the copying of a package's files was interrupted")


def _is_linked(path: str) -> bool:
    return os.stat(path).st_nlink > 1


def _watch(path: str) -> bool:
    """Returns False if the library was written to since we first saw it."""
    store = cache.folder("libraries")
    if not _links_to(path, store):
        os.utime(path, (UNTOUCHED, UNTOUCHED))
        os.link(path, store / os.urandom(8).hex())
    elif os.stat(path).st_mtime != UNTOUCHED:
        # uv also files each by its original content, where cleaning the package leaves it. The link
        # in the store stays, since another package in the wheel cache may have the same file.
        for folder in cache.folder("wheels").glob("files-v*"):
            for link in _links_to(path, folder):
                os.unlink(link)
        return False
    return True


def _links_to(path: str, folder: Path) -> list[str]:
    status, links = os.stat(path), []
    for entry in snapshots.walk(folder):
        with suppress(FileNotFoundError):  # uv may be at work there.
            if os.path.samestat(status, entry.stat(follow_symlinks=False)):
                links.append(entry.path)
    return links


def _link_to_copy(path: str) -> None:
    content = hashlib.sha256()
    with open(path, "rb") as library:
        while piece := library.read(LARGE):
            content.update(piece)
    stored = cache.folder("libraries") / content.hexdigest()
    with cache.mutex("libraries"):
        if not stored.exists() or stored.stat().st_mtime != UNTOUCHED:
            stored.unlink(missing_ok=True)
            shutil.copy(path, stored)
            os.utime(stored, (UNTOUCHED, UNTOUCHED))  # Last, so that half a copy is never used.
        os.unlink(path)
        os.link(stored, path)
