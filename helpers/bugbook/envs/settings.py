"""The settings that uv gets: which indexes to use and how to reach them, and nothing else.

uv never reads the user's own files, which also say how their project is to be resolved. It gets a
file that is written from them. The list of releases is made from the same values.
"""

import configparser
import functools
import json
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from bugbook.envs.pins import applies, local_path, name_of
from bugbook.system import cache, variables
from bugbook.system.errors import BugbookError

Table = dict[str, Any]  # As in TOML.

FLAT = "flat+"  # Before an address that lists the files of all its packages on one page.
HOW_TO_REACH = re.compile(
    r"keyring-provider|native-tls|system-certs|tls-ca-store|offline|(https?|no)-proxy"
    r"|python-(downloads|install-mirror)|concurrent-.*"
)
HOW_TO_REACH_ONE = ("authenticate", "ignore-error-codes", "cache-control")
VARIABLES_KEPT = re.compile(
    r"UV_(.*TLS.*|.*CERTS?|HTTP_.*|OFFLINE|KEYRING_PROVIDER|CACHE_DIR|CONCURRENT_.*"
    r"|PYTHON_(DOWNLOADS|INSTALL_MIRROR))"
)
LOOPBACK = ("localhost", "127.0.0.1", "::1")
PIP_FILES = ("/etc/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf")

# The user name and password for each address. They reach uv in variables, and never in a file.
logins: dict[str, tuple[str, str]] = {}


@dataclass(frozen=True)
class Indexes:
    """Where packages come from. A package is taken from the first index that has its name."""

    extra: tuple[str, ...] = ()
    default: str = ""
    links: tuple[str, ...] = ()  # As in --find-links.
    no_index: bool = False
    trusted: tuple[str, ...] = ()  # Hosts whose certificates are not checked.
    strategy: str = ""

    def before(self, other: "Indexes") -> "Indexes":
        """These, and then those of `other`. Its default is used only if these have none."""
        order = (*self.extra, self.default, *other.extra, self.default or other.default)
        return Indexes(
            tuple(dict.fromkeys(filter(None, order[:-1]))),
            order[-1],
            tuple(dict.fromkeys((*self.links, *other.links))),
            self.no_index or other.no_index,
            (*self.trusted, *other.trusted),
            self.strategy or other.strategy,
        )

    def plus(self, other: "Indexes") -> "Indexes":
        """Those of two inputs, where neither outranks the other. No index is lost."""
        first = replace(self, default="")
        extra = (*other.extra, self.default) if self.default and other.default else other.extra
        return first.before(replace(other, extra=extra, default=other.default or self.default))

    @property
    def options(self) -> list[str]:
        """As options of uv, for a command that a person runs. They hold no password."""
        pages = [url.removeprefix(FLAT) for url in self.extra if url.startswith(FLAT)]
        options = [f"--index={url}" for url in self.extra if not url.startswith(FLAT)]
        options += [f"--default-index={self.default}"] if self.default else []
        options += [f"--find-links={url}" for url in (*pages, *self.links)]
        return options + ["--no-index"] * self.no_index

    def as_extras(self) -> "Indexes":
        """The same places, asked first, but with the other indexes still there for other names."""
        pages = [FLAT + link for link in self.links] if self.no_index else []
        extra = pages or list(filter(None, (*self.extra, self.default)))
        links = () if self.no_index else self.links
        return replace(self, extra=tuple(extra), default="", links=links, no_index=False)


class Settings:
    """The indexes that an input names, followed by the user's."""

    def __init__(self, named: Indexes | None = None) -> None:
        files = list(_files())
        self.tables = [table for file in files for table in index_tables(*file)]
        self.kept = {
            k: v for f, _ in files[::-1] for k, v in f.items() if HOW_TO_REACH.fullmatch(k)
        }
        levels = [_of_variables(self.tables), *(indexes_of(*file) for file in files)]
        # pip's settings serve where uv has none.
        has_index = bool(levels[0].extra) or any(x.extra or x.default for x in levels[1:])
        levels.append(replace(_of_pip(), extra=()) if has_index else _of_pip())
        users = functools.reduce(Indexes.before, [replace(x, default="") for x in levels])
        users = replace(users, default=next((x.default for x in levels if x.default), ""))
        self.indexes = (named or Indexes()).before(users)
        # The packages that the user's project takes from a particular index.
        self.origins = {k: v for file in files[::-1] for k, v in origins_of(*file).items()}

    @property
    def order(self) -> list[str]:
        """The indexes to ask. An empty address stands for uv's own default."""
        if self.indexes.no_index:
            return [cache.folder("no-index").as_uri()]
        return list(dict.fromkeys((*self.indexes.extra, self.indexes.default)))

    def table(self, url: str) -> Table:
        """What uv is told about this index."""
        users = next((table for table in self.tables if table["url"] == url), {})
        return {key: users[key] for key in HOW_TO_REACH_ONE if key in users} | {
            "name": f"i{cache.digest(url.removeprefix(FLAT))}",
            "url": url.removeprefix(FLAT),
            "format": "flat" if url.startswith(FLAT) else "simple",
        }

    def file(self) -> Path:
        """These settings as a uv.toml."""
        order = self.order
        tables = [self.table(url) | {"default": url == order[-1]} for url in order if url]
        listed = {table["url"] for table in tables}
        tables += [self.table(url) | {"explicit": True} for url in sorted({*logins} - listed)]
        written = self.kept | {
            "index": tables,
            "find-links": self.indexes.links,
            "allow-insecure-host": self.indexes.trusted,
        }
        # A small server on this machine drops a burst of connections, and each then waits seconds.
        if all(urlsplit(url).hostname in LOOPBACK for url in order):
            written.setdefault("concurrent-downloads", 2)
        if self.indexes.strategy:
            written["index-strategy"] = self.indexes.strategy
        text = as_toml(written)
        if not (path := cache.folder("settings") / f"{cache.digest(text)}.toml").exists():
            cache.write(path, text)
        return path


def for_pip() -> dict[str, str]:
    """For an installer. PYTHONWARNINGS=error and the like are meant for the code under study."""
    return {k: v for k, v in variables.clean().items() if not k.startswith("PYTHON")}


def for_uv(filtered: bool = True) -> dict[str, str]:
    ours = {
        "UV_CACHE_DIR": str(cache.folder("wheels")),
        "UV_PYTHON_INSTALL_DIR": str(cache.folder("pythons")),
        "UV_NO_WRAP": "1",
        "NO_COLOR": "1",
    }
    if "PIP_CERT" in os.environ:
        ours["SSL_CERT_FILE"] = os.environ["PIP_CERT"]
    if not filtered:
        return ours | {"UV_EXTRA_INDEX_URL": _pips_index()} | for_pip()
    ours["UV_CONFIG_FILE"] = str(Settings().file())
    for url, login in logins.copy().items():
        prefix = f"UV_INDEX_I{cache.digest(url).upper()}"
        names = (f"{prefix}_USERNAME", f"{prefix}_PASSWORD")
        ours |= {name: value for name, value in zip(names, login, strict=True) if value}
    users = {k: v for k, v in for_pip().items() if not k.startswith("UV_")}
    return ours | users | {k: v for k, v in os.environ.items() if VARIABLES_KEPT.fullmatch(k)}


def address(given: str, folder: Path = Path()) -> str:
    """An index's path or URL in the one form that is used everywhere, without its password."""
    if given.startswith(FLAT):
        return FLAT + address(given.removeprefix(FLAT), folder)
    parts = urlsplit(given)
    if parts.scheme not in ("http", "https"):
        path = os.path.expanduser(local_path(given) or given)
        return Path(os.path.abspath(folder / path)).as_uri()
    url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    if "@" in parts.netloc:
        logins[url] = (unquote(parts.username or ""), unquote(parts.password or ""))
    return url


def index_tables(uv: Table, folder: Path) -> Iterator[Table]:
    """The `index` entries of a `[tool.uv]` or a uv.toml."""
    for table in uv.get("index", []):
        url = address(table["url"], folder)
        prefix = "UV_INDEX_" + re.sub(r"\W", "_", table.get("name", "")).upper()
        login = (os.getenv(f"{prefix}_USERNAME", ""), os.getenv(f"{prefix}_PASSWORD", ""))
        if any(login):
            logins[url] = login
        is_flat = table.get("format") == "flat"
        yield table | {"url": FLAT + url.removeprefix(FLAT) if is_flat else url}


def indexes_of(uv: Table, folder: Path) -> Indexes:
    tables = list(index_tables(uv, folder))
    defaults = [table["url"] for table in tables if table.get("default")]
    defaults += [address(uv["index-url"], folder)] if "index-url" in uv else []
    extra = [t["url"] for t in tables if not t.get("default") and not t.get("explicit")]
    return Indexes(
        (*extra, *(address(url, folder) for url in uv.get("extra-index-url", []))),
        defaults[0] if defaults else "",
        tuple(address(url, folder) for url in uv.get("find-links", [])),
        uv.get("no-index", False),
        tuple(uv.get("allow-insecure-host", [])),
        uv.get("index-strategy", ""),
    )


def sources_of(uv: Table) -> dict[str, Table]:
    """The entries of `sources` that apply on this system, by the package's normalised name."""
    found: dict[str, Table] = {}
    for name, entries in uv.get("sources", {}).items():
        for entry in entries if isinstance(entries, list) else [entries]:
            if applies(entry.get("marker", "")):
                found.setdefault(name_of(name), entry)
    return found


def origins_of(uv: Table, folder: Path) -> dict[str, str]:
    """The index of each package that has one in `sources`."""
    urls = {table.get("name"): table["url"] for table in index_tables(uv, folder)}
    wanted = {name: entry.get("index", "") for name, entry in sources_of(uv).items()}
    return {name: urls[index] for name, index in wanted.items() if index in urls}


def read_toml(path: Path) -> Table:
    """Empty if there is no such file."""
    if not os.path.isfile(path):
        return {}
    try:
        return from_toml(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise BugbookError(f"{path} cannot be read: {error}") from None


def from_toml(text: str) -> Table:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text)


def as_toml(table: Table) -> str:
    def value(item: object) -> str:
        if isinstance(item, dict):
            return "{" + as_toml(item).replace("\n", ", ") + "}"
        if isinstance(item, list | tuple):
            return "[" + ", ".join(map(value, item)) + "]"
        return json.dumps(item, ensure_ascii=False)

    return "\n".join(f"{json.dumps(key)} = {value(item)}" for key, item in table.items())


def project_settings(start: Path) -> Iterator[tuple[Table, Path]]:
    """uv's settings for the project around `start`, and then those of its workspace."""
    found = False
    for folder in (start, *start.parents):
        uv, project = read_toml(folder / "uv.toml"), folder / "pyproject.toml"
        if os.access(project, os.R_OK) and re.search(rb"\buv\b", project.read_bytes()):
            uv = read_toml(project).get("tool", {}).get("uv", {}) | uv
        if uv and (not found or "workspace" in uv):
            found = True
            yield uv, folder


def _files() -> Iterator[tuple[Table, Path]]:
    """The settings files that uv would read, most important first, each with its folder."""
    found = []
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        if not os.path.exists(chosen):
            raise BugbookError(f"UV_CONFIG_FILE names a file that does not exist: {chosen}")
        found = [(read_toml(Path(chosen)), Path(chosen).parent)]
    elif os.environ.get("UV_NO_CONFIG", "").lower() not in ("1", "true", "yes", "on"):
        user = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        system = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
        folders = [Path(folder, "uv") for folder in (user, *system)]
        found = [*project_settings(Path.cwd()), *((read_toml(f / "uv.toml"), f) for f in folders)]
    for uv, folder in found:
        try:
            indexes_of(uv | uv.get("pip", {}), folder), origins_of(uv, folder)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise BugbookError(f"uv's settings in {folder} are not valid: {error!r}") from None
        yield from ((table, folder) for table in (uv.get("pip"), uv) if table)


def _of_variables(known: list[Table]) -> Indexes:
    def table(given: str) -> Table:
        """From a URL, `name=URL`, or the name of an index in a file."""
        if named := re.fullmatch(r"([\w.-]+)=(.+)", given):
            return {"name": named[1], "url": named[2]}
        return {"url": next((t["url"] for t in known if t.get("name") == given), given)}

    get = os.environ.get
    extra = [*get("UV_INDEX", "").split(), *get("UV_EXTRA_INDEX_URL", "").split()]
    default = get("UV_DEFAULT_INDEX") or get("UV_INDEX_URL")
    uv = {
        "index": [*map(table, extra), *([table(default) | {"default": True}] if default else [])],
        "find-links": list(filter(None, get("UV_FIND_LINKS", "").split(","))),
        "allow-insecure-host": get("UV_INSECURE_HOST", "").split(),
        "index-strategy": get("UV_INDEX_STRATEGY", ""),
    }
    return indexes_of(uv, Path())


def _of_pip() -> Indexes:
    default = _pips_index()
    return Indexes(
        tuple(map(address, os.environ.get("PIP_EXTRA_INDEX_URL", "").split())),
        default and address(default),
        trusted=tuple(os.environ.get("PIP_TRUSTED_HOST", "").split()),
    )


def _pips_index() -> str:
    pip = configparser.RawConfigParser(strict=False)
    files = [*PIP_FILES, f"{sys.prefix}/pip.conf", os.environ.get("PIP_CONFIG_FILE", "")]
    pip.read(map(os.path.expanduser, files), encoding="utf-8-sig")
    return os.environ.get("PIP_INDEX_URL") or pip.get("global", "index-url", fallback="")
