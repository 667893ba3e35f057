"""Read the OLD and NEW of `blame`: a requirements file, a lock, an interpreter or a date."""

import json
import os
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import unquote

from bugbook.envs import installer, pythons, requirements, settings
from bugbook.envs.index import Index, default_index, fits
from bugbook.envs.pins import applies, name_of, version_of
from bugbook.envs.requirements import Wanted, pin_of
from bugbook.envs.settings import FLAT, Table, address
from bugbook.system import hardware
from bugbook.system.errors import BugbookError

# What pip-compile and `uv pip compile` say in their headers, or the tag of a wheel in a URL.
PYTHON_IN_TEXT = re.compile(
    r"(?:pip-compile with [Pp]ython |--python-version[ =])3\.(\d+)|(?m:-cp3(\d+)-cp3[^;\n]*$)"
)


def read(given: str) -> Wanted:
    path = Path(given).expanduser()
    if given == "today" and not path.exists():
        return Wanted(given, day=datetime.now() + timedelta(1))
    if re.fullmatch(r"\d{4}-\d\d-\d\d", given) and not path.exists():
        try:
            return Wanted(given, day=datetime.fromisoformat(f"{given}T23:59:59"))
        except ValueError as error:
            raise BugbookError(f"{given} is not a date: {error}") from None
    if re.fullmatch(r"python[\d.]*", path.name) or path.is_dir():
        return _installed(given, pythons.at(given))
    if not path.exists():
        raise BugbookError(
            f"{given!r} is not a requirements file, a lock, an interpreter or a date (2025-01-31)"
        )
    text = requirements.text_of(path)
    if re.search(r"(?m)^(\[\[packages?\]\]|lock-version *=)", text):
        try:
            return _locked(given, text, path.resolve().parent)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise BugbookError(f"{given} is a damaged lock: {error!r}") from None
    header = PYTHON_IN_TEXT.search(text)
    side = Wanted(given, python=f"==3.{header[1] or header[2]}.*" if header else "")
    return side.read(requirements.lines_of(path, text), Path(), path.parent)


def _installed(name: str, python: Path) -> Wanted:
    frozen = installer.uv("pip", "freeze", "--python", python).splitlines()
    if (python.parents[1] / "conda-meta").exists():  # conda records the folders that it built in.
        frozen = [line for line in frozen if " @ file:" not in line]
    located = {name_of(line): line for line in frozen if " @ " in line}
    lines = [
        package.get("editable_project_location")
        or located.get(name_of(package["name"]), f"{package['name']}==={package['version']}")
        for package in json.loads(installer.uv("pip", "list", "--format=json", "--python", python))
        if package["name"] != "bugbook"
    ]
    side = Wanted(name, interpreter=pythons.base(python)).read(lines, Path(), python.parent)
    side.locked = list(map(pin_of, filter(version_of, side.requirements)))
    return side


def _locked(name: str, text: str, folder: Path) -> Wanted:
    lock = settings.from_toml(text)
    side = Wanted(name, python=lock.get("requires-python", ""))
    packages, index = lock.get("package") or lock.get("packages", []), Index()
    defaults = {index.settings.indexes.default.rstrip("/"), default_index()}
    for package in packages:
        if registry := package.get("source", {}).get("registry") or package.get("index"):
            url = address(registry, folder)
            side.locked.append(pin := pin_of(f"{package['name']}=={package['version']}"))
            # The user's own default index, which is often a mirror, stands in for uv's.
            is_default = url.rstrip("/") in defaults
            side.origins[pin] = "" if is_default else FLAT * _is_flat(url, package) + url
    if "package" in lock:
        lines = _exported(text, lock, folder)
    else:
        systems = lock.get("environments", [""])
        if not any(applies(marker, f"{minor}.0") for marker in systems for minor in pythons.MINORS):
            raise BugbookError(f"{name} is only for other systems: {' or '.join(systems)}")
        with ThreadPoolExecutor(8) as pool:
            each = pool.map(lambda package: list(_pylock(package, lock, folder, index)), packages)
            lines = [line for some in each for line in some]
    # With ==, the pin 2.0 would also accept the build 2.0+other. An old lock is often a copy kept
    # elsewhere, and its project is then the one in the current folder.
    side.read((re.sub(r"^([\w.-]+)==", r"\1===", line) for line in lines), folder, Path())
    side.locked = side.locked or list(map(pin_of, filter(version_of, side.requirements)))
    if side.absent:
        raise BugbookError(f"{name} needs a file that is not on this machine: {side.notes[0]}")
    return side


def _is_flat(url: str, package: Table) -> bool:
    """A lock does not say whether an address is an index, or a page or folder of files."""
    places = [file.get("url") or file["path"] for file in _files(package)]
    beside = any(place.rpartition("/")[0] in ("", url.rstrip("/")) for place in places)
    return beside or url.endswith((".html", ".htm"))


def _files(package: Table) -> list[Table]:
    return [*package.get("wheels", []), *filter(None, [package.get("sdist")])]


def _with_default_groups(marker: str, lock: Table) -> str:
    """The marker with its tests of extras and groups decided, as they are in a plain install."""

    def decided(test: re.Match[str]) -> str:
        chosen = lock.get("default-groups", []) if test[3] == "dependency_groups" else []
        return "os_name != ''" if (test[1] in chosen) != bool(test[2]) else "os_name == ''"

    return re.sub(r"""["']([\w.-]+)["'] +(not +)?in +(dependency_groups|extras)""", decided, marker)


def _exported(text: str, lock: Table, folder: Path) -> list[str]:
    """What `uv sync` would install from a uv.lock. uv reads a copy, beside an empty project."""
    local = {
        p["name"]: p["source"].get("editable") or p["source"].get("virtual")
        for p in lock["package"]
    }
    root = next((name for name, path in local.items() if path == "."), "")
    project: Table = {"project": {"name": root, "version": "0"}} if root else {}
    home = folder if (folder / "pyproject.toml").exists() else Path()
    groups = settings.read_toml(home / "pyproject.toml").get("tool", {}).get("uv", {})
    groups = groups.get("default-groups", ["dev"])
    locked = lock.get("manifest", {}).get("dependency-groups", {})
    locked = next(
        (p.get("dev-dependencies", {}) for p in lock["package"] if p["name"] == root), locked
    )
    groups = [group for group in locked if groups == "all" or group in map(name_of, groups)]
    project["dependency-groups"] = dict.fromkeys(groups, [])
    project["tool"] = {"uv": {"default-groups": groups, "workspace": {"members": []}}}
    if "manifest" not in lock and not root:  # Nothing says which packages are wanted, so all are.
        lock["manifest"] = {"requirements": [{"name": name} for name in local]}
        text = settings.as_toml({"requires-python": ">=3.7"} | lock)
    with tempfile.TemporaryDirectory(prefix="bugbook-") as copy:
        Path(copy, "uv.lock").write_text(text, "utf-8")
        Path(copy, "pyproject.toml").write_text(settings.as_toml(project), "utf-8")
        options = ["--frozen", "--no-hashes", "--no-header", "--no-annotate", "--project", copy]
        return installer.uv("export", *options, *["--all-packages"] * (not root)).splitlines()


def _pylock(package: Table, lock: Table, folder: Path, index: Index) -> Iterator[str]:
    """The requirements for one package of a pylock.toml."""
    name, marker = package["name"], _with_default_groups(package.get("marker", ""), lock)

    def line(place: Table, url: str = "", only: str = "") -> str:
        url = url or place.get("url") or address(place["path"], folder)
        inside = f"#subdirectory={place['subdirectory']}" if "subdirectory" in place else ""
        both = " and ".join(f"({part})" for part in (marker, only) if part)
        return f"{name} @ {url}{inside}" + (f" ; {both}" if both else "")

    tail = f" ; {marker}" if marker else ""
    files = _files(package)
    hashes = {file.get("hashes", {}).get("sha256") for file in files} - {None}
    if vcs := package.get("vcs"):
        where = vcs.get("url") or address(vcs["path"], folder)
        yield line(vcs, f"{vcs.get('type', 'git')}+{where}@{vcs['commit-id']}")
    elif "directory" in package:
        yield os.path.join(".", package["directory"]["path"]) + tail
    elif "archive" in package:
        yield line(package["archive"])
    elif "index" in package or not files or _has_any(index, name, hashes):
        yield f"{name}=={package['version']}{tail}"
    else:  # No known index has these files, so each Python gets the one that the lock names.
        for minor in pythons.MINORS:
            for file in files:
                filename = unquote(file.get("name") or file.get("url") or file["path"])
                if not filename.endswith(".whl") or fits(filename, minor, hardware.system()):
                    yield line(file, only=f"python_version == '{minor}'")
                    break


def _has_any(index: Index, name: str, hashes: set[str]) -> bool:
    files = (file for release in index.releases(name_of(name)) for file in release.files)
    return any(file.get("hashes", {}).get("sha256") in hashes for file in files)
