"""Build a user's checkout from a copy, since a build writes into the folder that it is given."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bugbook.envs.pins import checked, local_path, located
from bugbook.system import cache


def path_of(requirement: str) -> Path | None:
    """The file or folder on this machine that it names, if it names one."""
    path = local_path(located(requirement)[1])
    return path and path.resolve()


def absolute(requirement: str) -> str:
    """The requirement in a form that means the same in any folder."""
    place = located(requirement := checked(requirement))[1]
    is_path = place and "://" not in place
    return _moved(requirement, Path(place).absolute()) if is_path else requirement


@contextmanager
def copied(requirements: Sequence[str]) -> Iterator[list[str]]:
    """The requirements, with each folder among them replaced by a copy."""
    with tempfile.TemporaryDirectory(prefix="bugbook-") as name:
        yield [_from_a_copy(item, Path(name, str(n))) for n, item in enumerate(requirements)]


def _from_a_copy(requirement: str, top: Path) -> str:
    folder = path_of(requirement)
    if not folder or not folder.is_dir():
        return requirement

    def left_out(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if not _is_source(Path(parent, name), top)]

    repository = next((p for p in (folder, *folder.parents) if (p / ".git").exists()), folder)
    copy = top / folder.relative_to(repository.parent)
    shutil.copytree(folder, copy, symlinks=True, ignore=left_out)
    # A build may ask git for its version, or read ../README.md.
    for real, mirror in zip((folder, *folder.parents), (copy, *copy.parents), strict=False):
        for entry in real.iterdir() if real.is_relative_to(repository) else ():
            link = mirror / entry.name
            if (real != folder or entry.name == ".git") and not link.exists():
                link.symlink_to(entry)
    return _moved(requirement, copy)


def _moved(requirement: str, path: Path) -> str:
    named, _, extras = located(requirement)
    return f"{named.strip()} @ {path.as_uri()}{extras}" if named else f"{path}{extras}"


def _is_source(path: Path, top: Path) -> bool:
    if path.name == ".git":
        return False
    if path.is_symlink() or path.is_file():
        return True
    is_a_tool = any((path / mark).exists() for mark in ("pyvenv.cfg", "CACHEDIR.TAG"))
    is_ours = path in (top.parent, cache.root())
    return path.is_dir() and not is_a_tool and not is_ours
