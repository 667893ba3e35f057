"""Find an interpreter among those installed, or have uv fetch one."""

import os
import shutil
import sys
from pathlib import Path

from bugbook.envs import installer
from bugbook.system import cache
from bugbook.system.errors import BugbookError

MINORS = [f"3.{minor}" for minor in range(7, 17)]


def at(given: str, advice: str = "") -> Path:
    """The interpreter that a path, a command or a virtualenv's folder names."""
    path = os.path.expanduser(given)
    if not (python := shutil.which(path) or shutil.which(os.path.join(path, "bin/python"))):
        raise BugbookError(f"no Python interpreter at {given!r}. Give its path{advice}")
    return Path(python).absolute()


def base(python: Path) -> Path:
    """The program behind a virtualenv's link, or behind one of pyenv's shims."""
    return Path(installer.uv("python", "find", "--no-project", "--resolve-links", python).strip())


def installed(version: str) -> Path | None:
    """A CPython of this minor version, such as "3.11"."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or "~/.pyenv").expanduser()
    folders = [
        *cache.folder("pythons").glob(f"cpython-{version}.*/bin"),
        *Path("~/.local/share/uv/python").expanduser().glob(f"cpython-{version}.*/bin"),
        *sorted(pyenv.glob(f"versions/{version}.*/bin"), reverse=True),  # uv sees only active ones.
        Path(sys.base_prefix, "bin"),
        # A shim exists whether or not it works.
        *(Path(folder) for folder in os.get_exec_path() if Path(folder).name != "shims"),
    ]
    found = [
        path.resolve()
        for folder in folders
        if os.access(path := folder / f"python{version}", os.X_OK)
    ]
    # One with a shared libpython can load every extension; Debian's has none by default.
    return min(found, key=lambda path: not _has_libpython(path, version), default=None)


def find(version: str) -> Path:
    if not installed(version):
        try:
            installer.uv("python", "install", "--no-bin", version)
        except BugbookError as error:
            advice = installer.internet_advice()
            cause = str(error).replace(advice, "")
            advice = advice or " Install it with pyenv or your package manager."
            raise BugbookError(
                f"Python {version} is not installed, and uv could not fetch it.{advice} ({cause})"
            ) from None
    return installed(version) or Path(installer.uv("python", "find", version).strip())


def _has_libpython(python: Path, version: str) -> bool:
    lib = python.parents[1] / "lib"
    patterns = (f"libpython{version}*.so*", f"*-linux-gnu/libpython{version}*.so*")
    return any(any(lib.glob(pattern)) for pattern in patterns)
