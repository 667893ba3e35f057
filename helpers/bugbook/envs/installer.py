"""Calls to uv, and what its failures mean."""

import functools
import importlib.util
import json
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bugbook.envs import settings
from bugbook.envs.pins import local_path, name_of, version_of
from bugbook.system import cache, hardware, processes
from bugbook.system.errors import BugbookError, Uninstallable
from bugbook.system.secrets import redact
from bugbook.system.text import one_line

# An older uv cannot resolve libtpu's pre-releases. A newer one may word its failures differently.
UV_FROM, UV_BELOW = (0, 12), (0, 15)
UV = "uv>={}.{},<{}.{}".format(*UV_FROM, *UV_BELOW)
UNREACHABLE = "the package index is unreachable, slow or failing"
REFUSED = "the package index refused access"
CAUSES = {
    r"No space left|[Qq]uota exceeded": "the disk is full",
    r"Hash mismatch": "a download does not have the hash in the lock",
    r"Failed to read from zip file": "the package index sent a damaged file",
    r"could not be queried|\b40[13] (Unauthorized|Forbidden)": REFUSED,
    r"Failed to (fetch|download `)|Request failed|timed out|network was disabled": UNREACHABLE,
}
# uv's progress, which would push the cause out of a message, and the frame that it draws.
NOISE = re.compile(r"(?m)^ *(Using|Resolved|Download(ing|ed)|Building|Built|Prepared) .*|[×╰─▶├│]")
NO_SOLUTION = re.compile(r"No solution found|Failed to build|is incompatible with|wheel is invalid")
UNDATED = re.compile(r"`(\S+?)-\d\S*` is missing an upload date")
# An option of `install` that uv does not have. Its value is a list of `Origin`s, as JSON.
ORIGINS = "--origins="
_finding = threading.Lock()


class Origin(NamedTuple):
    """What decides a package's files, beside its pin."""

    name: str
    url: str = ""  # Of its index.
    hashes: str = ""  # As options in a requirements file.
    stamp: str = ""  # Of the content, for a file on this machine.


def executable() -> str:
    """A uv within the range: the one installed with bugbook, one on PATH, or one fetched."""
    with _finding:  # The first use of sysconfig, which finds the installed one, is not thread-safe.
        return _executable()


@functools.cache
def _executable() -> str:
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


def uv(*arguments: str | Path, env: Mapping[str, str] | None = None) -> str:
    return _answer(*processes.run([executable(), *arguments], env or settings.for_uv()))


def resolve(
    requirements: Sequence[str],
    *options: str | Path,
    prefer: str = "",
    output: str = "requirements.txt",
    origins: Mapping[str, str] | None = None,
    undated: set[str] | None = None,
    **lists: Sequence[str],
) -> str:
    """Pin every transitive version, keeping to those in `prefer` where they still fit.

    `origins` ties packages to indexes, and adds them to the requirements. `lists` are uv's
    `constraints`, `overrides` and `excludes`. If `undated` is given, it collects the packages
    whose index has no upload dates, and --exclude-newer does not apply to those.
    """
    with tempfile.TemporaryDirectory(prefix="bugbook-") as name:
        folder = Path(name)
        command: list[str | Path] = [executable(), "pip", "compile", "--no-header", "--no-annotate"]
        command += [_written(folder / "in", requirements), *_tied(folder, origins or {}), *options]
        for option, lines in lists.items():
            command += [f"--{option}", _written(folder / option, lines)] if lines else []
        while True:
            result = _written(folder / output, [prefer]) if prefer else folder / output
            exempt = {*(undated or ())}
            more = [f"--exclude-newer-package={package}=false" for package in exempt]
            code, out, err = processes.run([*command, *more, "-o", result], settings.for_uv())
            if undated is None or exempt >= (found := set(map(name_of, UNDATED.findall(err)))):
                return _answer(code, out, err)
            undated |= found
            result.unlink(missing_ok=True)


def install(environment: Path, pinned: str, *options: str) -> None:
    """Make `environment` hold exactly the `pinned` requirements."""
    lines, passed = pinned.splitlines(), [o for o in options if not o.startswith(ORIGINS)]
    given = [o.removeprefix(ORIGINS) for o in options if o.startswith(ORIGINS)]
    origins = {Origin(*fields) for text in given for fields in json.loads(text)}
    if given:
        hashes = {origin.name: origin.hashes for origin in origins}
        # With ==, the pin 2.0 would also accept the build 2.0+other.
        exact = [f"{name_of(x)}==={version_of(x)}" if version_of(x) else x for x in lines]
        lines = [f"{line} {hashes.get(name_of(line), '')}" for line in exact]
    # uv keeps a package that has the right version, wherever it came from.
    record = environment / "origins.json"
    before = {Origin(*f) for f in json.loads(record.read_bytes())} if record.exists() else set()
    passed += [f"--reinstall-package={origin.name}" for origin in origins ^ before]
    if origins != before:  # If the install fails, these packages' origins are unknown.
        cache.write(record, json.dumps([Origin(origin.name) for origin in origins | before]))
    indexes = {origin.name: origin.url for origin in origins if origin.url}
    files = [_written(environment / "requirements.txt", lines), *_tied(environment, indexes)]
    sync: list[str | Path] = ["pip", "sync", f"--python={environment}/bin/python", *files, *passed]
    try:
        uv(*sync, "--offline")  # With the wheels cached this is faster, and needs no index.
    except BugbookError:
        check_exists(settings.Settings().order)
        uv(*sync)
    if origins != before:
        cache.write(record, json.dumps(sorted(origins)))


def check_exists(indexes: Iterable[str]) -> None:
    """uv takes a missing folder for an empty index, and goes on to the next index."""
    for index in indexes:
        if (path := local_path(index.removeprefix(settings.FLAT))) and not path.exists():
            raise BugbookError(f"the package index {path} does not exist")


def _answer(code: int, out: str, err: str) -> str:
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


def _written(path: Path, lines: Iterable[str]) -> Path:
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


def _tied(folder: Path, origins: Mapping[str, str]) -> list[Path]:
    """A project that needs each package from its index. Only a project can say that to uv."""
    if not origins:
        return []
    check_exists({*origins.values()})
    users = settings.Settings()
    tables = {url: users.table(url) | {"explicit": True} for url in {*origins.values()}}
    sources = {name: {"index": tables[url]["name"]} for name, url in origins.items()}
    project = {
        "project": {"name": "bugbook-origins", "version": "0", "dependencies": [*origins]},
        "tool": {"uv": {"sources": sources, "index": [*tables.values()]}},
    }
    return [_written(folder / "pyproject.toml", [settings.as_toml(project)])]


def _in_range(program: str) -> bool:
    try:
        said = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    except OSError:
        return False
    found = re.match(r"uv (\d+)\.(\d+)", said)
    return bool(found and UV_FROM <= (int(found[1]), int(found[2])) < UV_BELOW)
