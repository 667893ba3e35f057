"""Calls to uv, and what its failures mean."""

import functools
import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bugbook.envs import settings
from bugbook.system import cache, hardware, processes
from bugbook.system.errors import BugbookError, Uninstallable
from bugbook.system.secrets import redact
from bugbook.system.text import one_line

# An older uv cannot resolve libtpu's pre-releases. A newer one may word its failures differently.
UV_FROM, UV_BELOW = (0, 12), (0, 15)
UV = "uv>={}.{},<{}.{}".format(*UV_FROM, *UV_BELOW)
UNREACHABLE = "the package index is unreachable, slow or failing"
CAUSES = {
    r"No space left|[Qq]uota exceeded": "the disk is full",
    r"Hash mismatch": "a download does not have the hash in the lock",
    r"could not be queried|\b40[13] (Unauthorized|Forbidden)": "the package index refused access",
    r"Failed to (fetch|download `)|Request failed|timed out|network was disabled": UNREACHABLE,
}
# uv's progress, which would push the cause out of a message, and the frame that it draws.
NOISE = re.compile(r"(?m)^ *(Using|Resolved|Download(ing|ed)|Building|Built|Prepared) .*|[×╰─▶├│]")
NO_SOLUTION = re.compile(r"No solution found|Failed to build|is incompatible with|wheel is invalid")


@functools.cache
def executable() -> str:
    """A uv within the range: the one installed with bugbook, one on PATH, or one fetched."""
    if importlib.util.find_spec("uv"):
        with suppress(AttributeError, FileNotFoundError):  # Any folder named uv can be imported.
            if _in_range(beside := importlib.import_module("uv").find_uv_bin()):
                return str(beside)
    if (on_path := shutil.which("uv")) and _in_range(on_path):
        return on_path
    # A notebook loads the helpers without their dependencies, to leave the host's packages alone.
    target = cache.folder("uv") / cache.digest(UV)
    with cache.mutex("uv"):
        if not _in_range(str(target / "bin/uv")):
            pip = [sys.executable, "-m", "pip", "install", "--upgrade", "--no-user", "--no-deps"]
            pip += ["--retries=1", "--target", str(target), UV]
            code, _, err = processes.run(pip, settings.for_pip())
            if code:
                said = one_line(redact(err[-600:]), 600)
                raise BugbookError(f"could not install {UV}.{internet_advice()} pip says: {said}")
    return str(target / "bin/uv")


def internet_advice() -> str:
    """A sentence to add when a download fails, on the platform that starts with no network."""
    advice = " On Kaggle, turn on Settings > Internet and run the cell again."
    return advice if hardware.host() == "Kaggle" else ""


def uv(*arguments: str | Path) -> str:
    code, out, err = processes.run([executable(), *arguments], settings.for_uv())
    if not code:
        return out
    said = one_line(NOISE.sub("", redact(err)), 900)
    for pattern, cause in CAUSES.items():
        if re.search(pattern, err):
            advice = internet_advice() if cause == UNREACHABLE else ""
            raise BugbookError(f"{cause}.{advice} uv says: {said}")
    if NO_SOLUTION.search(err):
        raise Uninstallable(said[max(said.find("Because"), 0) :])
    raise BugbookError(f"uv failed with exit code {code}: {said}")


def resolve(
    requirements: Sequence[str],
    *options: str | Path,
    prefer: str = "",
    overrides: Sequence[str] = (),
    output: str = "requirements.txt",
) -> str:
    """Pin every transitive version, keeping to those in `prefer` where they still fit."""
    with tempfile.TemporaryDirectory(prefix="bugbook-") as name:
        inputs, replaced, result = (Path(name, file) for file in ("in", "overrides", output))
        inputs.write_text("\n".join(requirements), encoding="utf-8")
        replaced.write_text("\n".join(overrides), encoding="utf-8")
        if prefer:
            result.write_text(prefer, encoding="utf-8")
        files = (inputs, "--overrides", replaced, "--output-file", result)
        return uv("pip", "compile", "--no-header", "--no-annotate", *files, *options)


def install(environment: Path, pinned: str, *options: str) -> None:
    """Make `environment` hold exactly the `pinned` requirements."""
    listing = environment / "requirements.txt"
    listing.write_text(pinned, encoding="utf-8")
    sync = ["pip", "sync", f"--python={environment}/bin/python", str(listing), *options]
    try:
        uv(*sync, "--offline")  # With the wheels cached this is faster, and needs no index.
    except BugbookError:
        uv(*sync)


def _in_range(program: str) -> bool:
    try:
        said = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    except OSError:
        return False
    found = re.match(r"uv (\d+)\.(\d+)", said)
    return bool(found and UV_FROM <= (int(found[1]), int(found[2])) < UV_BELOW)
