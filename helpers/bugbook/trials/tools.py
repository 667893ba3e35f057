"""The PATH of a trial, without the tools that would run on another Python's packages."""

import functools
import os
import site
import sysconfig
from contextlib import suppress
from pathlib import Path

from bugbook.system import cache

OF_THE_SYSTEM = ("/usr/bin", "/bin")


@functools.cache
def without_other_pythons(path: str) -> str:
    """A virtualenv's folder is left out. One that also has other programs keeps only those."""
    # pip puts tools in these two, which need not hold a Python.
    filled_by_pip = (sysconfig.get_path("scripts"), f"{site.getuserbase()}/bin")
    kept = []
    for folder in map(os.path.abspath, path.split(os.pathsep)):
        has_python = os.path.exists(f"{folder}/python3") and folder not in OF_THE_SYSTEM
        if os.path.exists(f"{folder}/../pyvenv.cfg"):
            continue
        is_mixed = has_python or (folder in filled_by_pip and os.path.isdir(folder))
        kept.append(_other_programs(Path(folder)) if is_mixed else folder)
    return os.pathsep.join(kept)


def _other_programs(folder: Path) -> str:
    """A folder of links to them."""
    links = cache.folder("tools") / cache.digest(folder, folder.stat().st_mtime_ns)
    with cache.mutex("tools"):
        if not links.exists():
            draft = links.with_name(f"draft-{os.urandom(4).hex()}")
            draft.mkdir()
            for program in folder.iterdir():
                if not _runs_python(program):
                    (draft / program.name).symlink_to(program)
            draft.rename(links)
    return str(links)


def _runs_python(program: Path) -> bool:
    with suppress(OSError), program.open("rb") as file:
        start = file.read(500)
        is_script = start.startswith(b"#!") and (b"python" in start or b"PYENV" in start)
        return is_script or program.name.startswith("python")
    return False
