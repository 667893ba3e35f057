"""IPython for pinned kernels: a folder for each Python, which inside/overlay.py loads from.

overlay.txt pins it. To move the pins, run the command at the top of that file in this folder.
"""

import shutil
from pathlib import Path

from bugbook.envs import installer
from bugbook.system import cache
from bugbook.system.errors import BugbookError

LOCK = Path(__file__).with_suffix(".txt")
NOT_FETCHED = "this needs IPython, which could not be fetched"


def offer(python: Path, version: str) -> dict[str, str]:
    """The answer to a kernel that asks for IPython."""
    try:
        return {"folder": str(folder(python, version)), "uv": installer.executable()}
    except (BugbookError, OSError) as error:
        return {"problem": f"{NOT_FETCHED}: {error}"}


def folder(python: Path, version: str) -> Path:
    """The overlay for this minor version of Python, installed first if need be."""
    built = cache.folder("ipython") / f"{version}-{cache.digest(LOCK.read_bytes())}"
    with cache.mutex(f"ipython-{version}"):
        if not built.exists():
            draft = built.with_name(f"{built.name}.draft")
            shutil.rmtree(draft, ignore_errors=True)
            installer.uv(
                *("pip", "install", "--python", python, "--target", draft, "-r", LOCK),
                *("--require-hashes", "--no-deps", "--only-binary=:all:", "--link-mode=copy"),
            )
            draft.rename(built)
    return built
