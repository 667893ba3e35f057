"""Read requirements in pip's language: from the command line, from a file, or from `%pip`."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_version

from bugbook.envs import installer, settings
from bugbook.envs.index import Index
from bugbook.envs.pins import (
    ARCHIVE,
    applies,
    checked,
    local_path,
    located,
    name_of,
    split_marker,
    version_of,
)
from bugbook.envs.pip_options import parse, words_of
from bugbook.envs.settings import Indexes, Table, address
from bugbook.system.errors import BugbookError
from bugbook.system.secrets import redact

# A format that is not read: its file name, signs in its text, and the command that converts it.
OTHER_FORMATS = {
    "Poetry": (r"poetry\.lock", r"^content-hash = ", "poetry export -o"),
    "Pipenv": (r"Pipfile(\.lock)?", r'^ *"pipfile-spec"', "pipenv requirements >"),
    "PDM": (r"pdm\.lock", r"^content_hash = ", "pdm export -o"),
    "pixi": (r"pixi\.(lock|toml)", r"^environments:", "pixi run pip list --format=freeze >"),
    "conda": (
        r"(conda-lock|environment)\.ya?ml",
        r"^(dependencies:|channels:|@EXPLICIT|# packages in environment|[\w.-]+=[\w.]+=\w+$)"
        r"| @ file:\S*(_\d{10,}/work|/feedstock_root/|/conda-bld/|/croot/)",
        "conda run -n ENVIRONMENT pip list --format=freeze >",
    ),
    "`pip list`": ("", r"^Package +Version", "pip list --format=freeze >"),
}
NESTING = 20


class Project(NamedTuple):
    folder: Path
    extras: tuple[str, ...] = ()


@dataclass
class Wanted:
    """What some input asks to be installed."""

    name: str = ""  # The input, as the user wrote it.
    requirements: list[str] = field(default_factory=list)  # Each begins with its package's name.
    projects: list[Project] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    indexes: Indexes = Indexes()
    origins: dict[str, str] = field(default_factory=dict)  # The index of a name, or of a pin.
    hashes: dict[str, str] = field(default_factory=dict)  # The --hash options of a pin.
    options: list[str] = field(default_factory=list)  # For uv.
    absent: list[str] = field(default_factory=list)  # Names that no index may supply.
    notes: list[str] = field(default_factory=list)
    python: str = ""  # A specifier that its Python must meet.
    interpreter: Path | None = None
    day: datetime | None = None
    locked: list[str] = field(default_factory=list)  # All the pins of a lock or an interpreter.

    @property
    def names_an_index(self) -> bool:
        """Other than the default one."""
        return any(self.origins.values()) or self.indexes != Indexes()

    def update(self, other: "Wanted") -> None:
        """Add `other`. Where both give versions of a package, those of `other` count."""
        self.requirements = replaced(self.requirements, other.requirements)
        self.indexes = self.indexes.plus(other.indexes)
        self.origins |= other.origins
        self.hashes |= other.hashes
        for name in ("projects", "constraints", "options", "absent", "notes"):
            getattr(self, name).extend(getattr(other, name))

    def read(self, lines: Iterable[str], *folders: Path, depth: int = 0) -> "Wanted":
        """Add the lines of a requirements file. A relative path is looked for in `folders`."""
        folders = folders or (Path(),)
        for line in lines:
            requirement, *rest = re.split(r"(?:^|\s)(?=--?[a-zA-Z])", line.strip(), maxsplit=1)
            if rest and (short := re.fullmatch(r"(-[rce]) +([^-'\"].*)", rest[0])):
                rest = [shlex.join(short.groups())]  # A path may have spaces without quotes.
            hashes = []
            for option, value in parse(words_of(rest[0])) if rest else ():
                if option == "--hash":
                    hashes.append(f"--hash={value}")
                else:
                    self.add(option, value, folders, depth)
            if requirement or not rest:
                self._requirement(requirement, folders)
            if hashes and version_of(requirement):
                self.hashes[pin_of(requirement)] = " ".join(hashes)
            elif hashes:
                self.notes.append(f"The hash of {redact(requirement.strip())} is not checked.")
        return self

    def declare(self, needs: Iterable[str], uv: Table, folder: Path) -> "Wanted":
        """Add what a project or a script needs, from the places that its `[tool.uv]` names."""
        self.indexes = self.indexes.plus(settings.indexes_of(uv, folder))
        self.origins |= settings.origins_of(uv, folder)
        sources = settings.sources_of(uv)
        for need in map(_parsed, needs):
            source = sources.get(name_of(need.name), {})
            if "index" in source and name_of(need.name) not in self.origins:
                raise BugbookError(
                    f"{need.name} is to come from an unknown index, {source['index']}"
                )
            if url := _url_of(source, name_of(need.name), folder):
                need = Requirement(f"{_with_extras(need)} @ {url} {_marker_of(need)}")
            self._requirement(str(need), [folder])
        return self

    def add(self, option: str, value: str, folders: Sequence[Path], depth: int = 0) -> None:
        """Add one of pip's arguments. A requirement has no option."""
        if option in ("-r", "-c"):
            if depth == NESTING:
                raise BugbookError(
                    f"requirements files include each other more than {NESTING} deep"
                )
            file = value if re.match("https?://", value) else _found(value, folders[::-1])
            lines, beside = lines_of(file, text_of(file)), Path(file).parent
            inner = self if option == "-r" else Wanted()
            inner.read(lines, folders[0], beside, depth=depth + 1)
            if inner is not self:  # A constraint cannot have extras.
                inner.constraints += [
                    re.sub(r"^([\w.-]+) *\[.*?\]", r"\1", x) for x in inner.requirements
                ]
                inner.requirements, inner.projects = [], []
                self.update(inner)
        elif option in ("", "-e"):
            self._requirement(value, folders)
        elif option == "--group":
            place, _, group = value.rpartition(":")
            path = _found(place or "pyproject.toml", folders).resolve()
            uv, project = uv_table(path.parent), settings.read_toml(path).get("project", {})
            uv["sources"][project.get("name", "")] = {"path": "."}  # A group can name its project.
            self.declare(_group(path, name_of(group)), uv, path.parent)
        elif option in ("--pre", "--prerelease"):
            self.options.append(f"--prerelease={value or 'allow'}")
        elif option in ("--no-binary", "--only-binary"):
            self.options += [f"{option}={name}" for name in value.split(",")]
        elif option in ("--index-url", "--extra-index-url", "--find-links"):
            if not re.match(r"(flat\+)?(https?|file):", value):
                value = str(_found(value, folders[::-1]))
            self._set(option, value if option == "--index-url" else [value])
        elif option == "--allow-insecure-host":
            self._set(option, [value])
        elif option == "--index-strategy":
            self._set(option, value)
        elif option == "--no-index":
            self._set(option, True)
        else:
            self.notes.append(f"The option {redact(f'{option} {value}'.strip())} is not applied.")

    def _set(self, option: str, value: object) -> None:
        """An option about indexes means the same as uv's setting of that name."""
        more = settings.indexes_of({option.removeprefix("--"): value}, Path())
        self.indexes = self.indexes.plus(more)

    def _requirement(self, line: str, folders: Sequence[Path]) -> None:
        bare, marker = split_marker(line.strip())
        named, place, extras = located(bare)
        if not place:
            self.requirements.append(_valid(checked(line)))
            return
        tail = f" ; {marker}" if marker else ""
        url = urlsplit(place)
        fragment = dict(parse_qsl(url.fragment))
        named = named or fragment.get("egg", "")
        named += "" if "[" in named else extras
        if path := local_path(place):
            path = _found(path, folders).resolve()
            project = path / fragment.get("subdirectory", "")
            if _is_project(project):
                if applies(split_marker(_valid(f"project{tail}"))[1]):
                    wanted = re.findall(r"[\w.-]+", named.partition("[")[2])
                    self.projects.append(Project(project, tuple(wanted)))
                return
            if name_of(named) and len(folders) > 1 and not path.parent.exists():
                # As in Colab's list of packages. One of that name on an index may be another.
                self.absent.append(name_of(named))
                self.notes.append(f"{name_of(named)} is left out: {path} is not on this machine.")
                return
            if not path.is_file() or not ARCHIVE.search(path.name):
                raise BugbookError(
                    f"{bare!r} is not a requirement, nor a wheel, nor a folder with a project in it"
                )
            place = path.as_uri() + (f"#{url.fragment}" if url.scheme and url.fragment else "")
        place = re.sub(r"[#&]egg=[^&]*$|(?<=[#&])egg=[^&]*&", "", place)
        named = named if name_of(named) else _name_at(place) + named
        self.requirements.append(_valid(f"{named} @ {place}{tail}"))


def replaced(base: Sequence[str], changes: Sequence[str]) -> list[str]:
    """Both lists. A package that `changes` gives versions for loses those that `base` gives."""
    given = {name_of(x): x for x in changes if re.search("[=<>@]", split_marker(x)[0])}
    kept = []
    for item in base:
        if name_of(item) not in given:
            kept.append(item)
        elif "[" in item or ";" in given[name_of(item)]:
            need = _parsed(item.replace("{v}", "1"))
            kept.append(f"{_with_extras(need)} {_marker_of(need)}".strip())
    return list(dict.fromkeys([*kept, *changes]))


def pin_of(requirement: str) -> str:
    """As `name==version`, in one spelling for all that mean the same."""
    return f"{name_of(requirement)}=={canonicalize_version(version_of(requirement))}"


def text_of(path: Path | str) -> str:
    """The text of a list of packages, from a file or a URL. Other formats are refused."""
    try:
        data = path.read_bytes() if isinstance(path, Path) else Index().download(path)
    except OSError as error:
        raise BugbookError(f"no such requirements file: {path} ({error.strerror})") from None
    text = data.decode(json.detect_encoding(data), "replace")  # PowerShell writes UTF-16.
    text = text.replace("\r\n", "\n")
    for tool, (name, signs, command) in OTHER_FORMATS.items():
        if re.fullmatch(name, os.path.basename(path)) or re.search(signs, text, re.MULTILINE):
            raise BugbookError(
                f"{redact(str(path))} comes from {tool}, whose format is not read. "
                f"Convert it with `{command} requirements.txt`"
            )
    return text


def lines_of(path: Path | str, text: str) -> list[str]:
    """The lines of a requirements file, joined where they continue and without comments."""
    if os.path.basename(path) == "pyproject.toml":
        return [os.path.abspath(os.path.dirname(path))]
    if re.search(r"(?m)^\[\[packages?\]\]", text):
        raise BugbookError(
            f"{path} is a lock, which only blame reads, as OLD or NEW. "
            "Convert it with `uv export -o requirements.txt`"
        )
    text = re.sub(r"(?m)(^|[ \t])#.*", "", text)
    text = re.sub(r"\$\{(\w+)\}", lambda found: os.environ.get(found[1], found[0]), text)
    return list(filter(str.strip, text.replace("\\\n", " ").splitlines()))


def uv_table(folder: Path) -> Table:
    """The `[tool.uv]` of the project in `folder`, with what it inherits from its workspace."""
    merged: Table = {"sources": {}, "index": []}
    for uv, place in list(settings.project_settings(folder))[::-1]:
        if place == folder or "workspace" in uv:
            sources = {
                name: source | ({"path": str(place / source["path"])} if "path" in source else {})
                for name, source in settings.sources_of(uv).items()
            }
            indexes = [*settings.index_tables(uv, place), *merged["index"]]
            merged |= uv | {"sources": merged["sources"] | sources, "index": indexes}
    return merged


def _found(given: str | Path, folders: Sequence[Path]) -> Path:
    """In the first of `folders` where it is a project, or else in the first where it exists."""
    paths = [folder / os.path.expanduser(given) for folder in folders]
    return next(chain(filter(_is_project, paths), filter(Path.exists, paths), paths))


def _is_project(folder: Path) -> bool:
    return (folder / "pyproject.toml").is_file() or (folder / "setup.py").is_file()


def _name_at(url: str) -> str:
    """The name of the package at an address. Only a wheel's is known without asking uv."""
    if (file := unquote(urlsplit(url).path.rpartition("/")[2])).endswith(".whl"):
        return file.partition("-")[0]
    return name_of(installer.resolve([url], "--no-deps", "--python", sys.executable))


def _url_of(source: Table, name: str, folder: Path) -> str:
    """The address in an entry of `[tool.uv.sources]`. Empty for an index."""
    inside = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
    if "git" in source:
        at = source.get("rev") or source.get("tag") or source.get("branch")
        return f"git+{source['git'].removeprefix('git+')}{f'@{at}' if at else ''}{inside}"
    if "path" in source:
        return address(source["path"], folder)
    if not source.get("workspace"):
        return f"{source.get('url', '')}{inside}"
    for uv, root in settings.project_settings(folder):
        members = uv.get("workspace", {}).get("members", [])
        for member in (root, *(path for pattern in members for path in root.glob(pattern))):
            declared = settings.read_toml(member / "pyproject.toml").get("project", {})
            if name_of(declared.get("name", "")) == name:
                return member.as_uri()
    raise BugbookError(f"the workspace of {folder} has no member called {name}")


def _group(path: Path, name: str, within: tuple[str, ...] = ()) -> Iterator[str]:
    declared = settings.read_toml(path).get("dependency-groups", {})
    groups = {name_of(group): items for group, items in declared.items()}
    if name in within or name not in groups:
        fault = "includes itself" if name in within else "does not exist"
        raise BugbookError(f"the dependency group {name!r} of {path} {fault}")
    for item in groups[name]:
        if isinstance(item, str):
            yield item
        else:
            yield from _group(path, name_of(item.get("include-group", "")), (*within, name))


def _with_extras(need: Requirement) -> str:
    return need.name + (f"[{','.join(sorted(need.extras))}]" if need.extras else "")


def _marker_of(need: Requirement) -> str:
    return f"; {need.marker}" if need.marker else ""


def _parsed(item: str) -> Requirement:
    try:
        return Requirement(item)
    except (InvalidRequirement, TypeError) as error:
        raise BugbookError(f"not a requirement: {redact(' '.join(str(error).split()))}") from None


def _valid(item: str) -> str:
    _parsed(item.replace("{v}", "1"))
    return item
