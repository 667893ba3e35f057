"""Read a set of packages as users have it: a file, a lock, an interpreter or a date."""

import json
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import tomli
from packaging.markers import Marker

from bugbook.envs import installer, requirements
from bugbook.envs.pins import name_of
from bugbook.system.errors import BugbookError

Package = dict[str, Any]  # As in a lock.
# What pip-compile and `uv pip compile` say in their headers.
PYTHON_IN_HEADER = re.compile(rb"(?:pip-compile with [Pp]ython |--python-version[ =])(3\.\d+)")


@dataclass
class Stack:
    name: str
    requirements: list[str] = field(default_factory=list)
    projects: list[str] = field(default_factory=list)  # Folders, with any extras.
    day: datetime | None = None
    interpreter: Path | None = None
    python: str = ""  # A specifier that its Python must meet.


def read(given: str) -> Stack:
    path = Path(given).expanduser()
    if given == "today" and not path.exists():
        return Stack(given, day=datetime.now() + timedelta(1))
    if re.fullmatch(r"\d{4}-\d\d-\d\d", given) and not path.exists():
        try:
            return Stack(given, day=datetime.fromisoformat(f"{given}T23:59:59"))
        except ValueError as error:
            raise BugbookError(f"{given} is not a date: {error}") from None
    if re.fullmatch(r"python[\d.]*", path.name) or path.is_dir():
        if not (python := shutil.which(path) or shutil.which(path / "bin/python")):
            raise BugbookError(f"no Python interpreter at {given!r}")
        return _installed(given, Path(python).absolute())
    if not path.is_file():
        raise BugbookError(
            f"{given!r} is not a requirements file, a lock, an interpreter or a date (2025-01-31)"
        )
    data = path.read_bytes()
    if re.search(rb"(?m)^\[\[packages?\]\]", data):
        return _locked(given, path, data)
    header = PYTHON_IN_HEADER.search(data)
    return _stack(given, [f"-r {path}"], python=f"=={header[1].decode()}.*" if header else "")


def _stack(name: str, items: list[str], **more: Any) -> Stack:
    wanted = requirements.read(items)
    projects = [f"{p.folder}[{','.join(p.extras)}]" for p in wanted.projects]
    # A build such as torch==2.4.0+cu121 is not on the usual index. Trials use the CPU.
    lines = [re.sub(r"(==[\w.!]+)\+[\w.]+", r"\1", line) for line in wanted.requirements]
    return Stack(name, lines, projects, **more)


def _installed(name: str, python: Path) -> Stack:
    frozen = installer.uv("pip", "freeze", "--python", python).splitlines()
    remote = {name_of(line): line for line in frozen if re.search(r" @ (?!file:)", line)}
    items = [
        package.get("editable_project_location")
        or remote.get(name_of(package["name"]), f"{package['name']}=={package['version']}")
        for package in json.loads(installer.uv("pip", "list", "--format=json", "--python", python))
        if package["name"] != "bugbook"
    ]
    asked = ("python", "find", "--no-project", "--resolve-links", python)
    return _stack(name, items, interpreter=Path(installer.uv(*asked).strip()))


def _locked(name: str, path: Path, data: bytes) -> Stack:
    try:
        lock = tomli.loads(data.decode("utf-8-sig"))
        packages = lock.get("packages") or list(_reached(lock["package"]))
        items = [_line(package, path.parent) for package in packages]
    except (ValueError, KeyError) as error:
        raise BugbookError(f"{name} is a damaged lock: {error!r}") from None
    return _stack(name, list(filter(None, items)), python=lock.get("requires-python", ""))


def _reached(packages: list[Package]) -> Iterator[Package]:
    """uv.lock has markers on its edges. Here each package gets those of the ways to it."""
    by_name: dict[str, list[Package]] = {}
    for package in packages:
        by_name.setdefault(package["name"], []).append(package)
    roots = [p for p in packages if p.get("source", {}).keys() & {"editable", "virtual"}]
    # A package, the extras and groups that are wanted of it, and the markers on the way there.
    pending = [(root, ("dev",), frozenset[str]()) for root in roots or packages]
    ways: dict[tuple[int, tuple[str, ...]], list[frozenset[str]]] = {}
    while pending:
        package, extras, markers = pending.pop(0)
        known = ways.setdefault((id(package), extras), [])
        if any(way <= markers for way in known):
            continue
        known.append(markers)
        forks = " or ".join(f"({marker})" for marker in package.get("resolution-markers", []))
        yield package | {"marker": " and ".join(f"({m})" for m in sorted({*markers, forks} - {""}))}
        optional = package.get("optional-dependencies", {}) | package.get("dev-dependencies", {})
        edges = package.get("dependencies", []) if roots else []
        for edge in [*edges, *(edge for extra in extras for edge in optional.get(extra, []))]:
            marker = edge.get("marker", "")
            # Only Python's version is still open. The rest is known now, and keeps the ways few.
            if marker and "python_" not in marker and "extra" not in marker:
                if not Marker(marker).evaluate():
                    continue
                marker = ""
            for target in by_name[edge["name"]]:
                if edge.get("version", target.get("version")) == target.get("version"):
                    pending.append(
                        (target, tuple(edge.get("extra", ())), (markers | {marker}) - {""})
                    )


def _line(package: Package, folder: Path) -> str:
    source = package.get("source", {})
    marker = f" ; {package['marker']}" if package.get("marker") else ""
    if "virtual" in source:
        return ""
    if (
        local := source.get("editable")
        or source.get("directory")
        or package.get("directory", {}).get("path")
    ):
        # An old lock is often a copy kept elsewhere, and the project is then the one at hand.
        beside = (folder / local / "pyproject.toml").exists()
        return str((folder if beside else Path()).resolve() / local)
    if git := source.get("git"):
        return (
            f"{package['name']} @ git+{re.sub(r'[?#].*', '', git)}@{git.rpartition('#')[2]}{marker}"
        )
    if vcs := package.get("vcs"):
        return f"{package['name']} @ git+{vcs['url']}@{vcs['commit-id']}{marker}"
    if url := source.get("url") or package.get("archive", {}).get("url"):
        return f"{package['name']} @ {url}{marker}"
    return f"{package['name']}=={package['version']}{marker}"
