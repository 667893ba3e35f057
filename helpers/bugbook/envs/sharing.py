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

    Returns those with a shared file that was written to, and is now forgotten.
    """
    spoiled, small = set(), []
    for package, info in packages.items():
        for name, *_, size in recorded_files(info):
            path = f"{info.parent}/{name}"
            if not _is_large_library(path, size):
                small.append(path)
            elif not _share(path):
                spoiled.add(package)
    if small:
        _copy_in_place(small)
    return sorted(spoiled)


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


def _share(path: str) -> bool:
    """Returns False if the library was written to."""
    if os.stat(path).st_nlink == 1:
        return True
    with cache.mutex("libraries"):
        if Path(os.environ.get("UV_CACHE_DIR") or cache.root()).is_relative_to(cache.root()):
            return _watch(path)
        _link_to_copy(path)  # The user's uv cache also feeds their own environments.
        return True


def _watch(path: str) -> bool:
    store = cache.folder("libraries")
    links = _links_to(path, store)
    if not links:
        os.utime(path, (UNTOUCHED, UNTOUCHED))
        os.link(path, store / os.urandom(8).hex())
    elif os.stat(path).st_mtime != UNTOUCHED:
        # uv also files each by its original content, where cleaning the package leaves it.
        for link in (*_links_to(path, cache.folder("wheels")), *links):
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
    if not stored.exists() or stored.stat().st_mtime != UNTOUCHED:
        stored.unlink(missing_ok=True)
        shutil.copy(path, stored)
        os.utime(stored, (UNTOUCHED, UNTOUCHED))  # Last, so that half a copy is never used.
    os.unlink(path)
    os.link(stored, path)
