"""List a package's releases, from the indexes that uv would use."""

import functools
import json
import os
import re
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import product
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import compatible_tags, cpython_tags
from packaging.version import InvalidVersion, Version

from bugbook.envs import installer, settings
from bugbook.envs.pins import local_path, name_of
from bugbook.envs.settings import FLAT, Settings
from bugbook.system import cache, hardware
from bugbook.system.errors import BugbookError
from bugbook.system.secrets import redact
from bugbook.system.text import one_line

if TYPE_CHECKING:
    import requests

FILENAME = re.compile(r"(.+?)-(\d[^-]*)(?:(?:-[^-]+){3,4}\.whl|\.tar\.gz|\.zip)")
ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1, */*;q=0.01"
PLATFORM_TAGS = {"linux": r"any|(many)?linux.*_{0}", "macos": r"any|macosx.*_({0}|universal2)"}

File = dict[str, Any]  # As in an index's JSON.


@dataclass
class Release:
    version: Version
    files: list[File] = field(default_factory=list)

    @property
    def regular(self) -> bool:
        return not self.version.is_prerelease and not all(f.get("yanked") for f in self.files)

    @functools.cached_property
    def uploaded(self) -> datetime | None:
        return uploaded(self.files)

    def usable(self, python: str, source: bool) -> list[File]:
        """The files that can be installed for this version of Python."""
        return [
            file
            for file in self.files
            if (
                fits(name, python, hardware.system())
                if (name := file["filename"]).endswith(".whl")
                else source
            )
            and allows(file.get("requires-python") or "", python)
        ]


@functools.cache
def allows(requires_python: str, python: str) -> bool:
    """Whether it allows this full version of Python, or any patch of this minor version."""
    try:
        specifier = SpecifierSet(requires_python)
    except InvalidSpecifier:  # Old releases have some that pip ignores too.
        return True
    patches = [python] if python.count(".") > 1 else (f"{python}.{n}" for n in range(40))
    return any(specifier.contains(patch, prereleases=True) for patch in patches)


def uploaded(files: list[File]) -> datetime | None:
    """When the first of these files appeared, if the index says."""
    times = [file["upload-time"][:19] for file in files if file.get("upload-time")]
    return datetime.fromisoformat(min(times)) if times else None


def fits(filename: str, python: str, system: str) -> bool:
    """Whether a wheel runs on this minor version of CPython on this system."""
    return _tags_fit(*filename.removesuffix(".whl").split("-")[-3:], python, system)


@functools.cache
def _tags_fit(interpreters: str, abis: str, platforms: str, python: str, system: str) -> bool:
    """packaging refuses odd tags that the index has, such as py36+; here they only do not fit."""
    pairs = product(interpreters.lower().split("."), abis.lower().split("."))
    return not _abis(python).isdisjoint(pairs) and _platform_fits(platforms, system)


def _platform_fits(platforms: str, system: str) -> bool:
    name, machine = system.split("-")
    return any(
        re.fullmatch(PLATFORM_TAGS[name].format(machine), tag) for tag in platforms.split(".")
    )


@functools.cache
def _abis(python: str) -> set[tuple[str, str]]:
    version = tuple(map(int, python.split(".")))
    cpython = f"cp{version[0]}{version[1]}"
    abi = cpython + "m" * (version < (3, 8))
    tags = [*cpython_tags(version, [abi], ["any"]), *compatible_tags(version, cpython, ["any"])]
    return {(tag.interpreter, tag.abi) for tag in tags}


def default_index() -> str:
    """The index that uv uses when nothing names one. uv is asked once, and the answer is kept."""
    if not (kept := cache.folder("settings") / "default-index").exists():
        asked = ("--python", sys.executable, "--emit-index-url", f"--config-file={os.devnull}")
        cache.write(kept, installer.resolve([], *asked).split()[1])
    return kept.read_text("utf-8")


class Index:
    """Each page is fetched once, however many threads ask. It shares the pages of `like`."""

    def __init__(self, chosen: Settings | None = None, like: "Index | None" = None) -> None:
        self.settings = chosen or Settings()
        self._variables = settings.for_uv()
        self._pages: dict[str, list[File]] = like._pages if like else {}
        self._locks: dict[str, threading.Lock] = like._locks if like else {}

    def releases(self, name: str, origins: Sequence[str] = ()) -> list[Release]:
        """Oldest version first, and empty for an unknown name. `origins` replace the indexes."""
        files = []
        for url in origins or [FLAT + link for link in self.settings.indexes.links]:
            files += self.files(url, name)
        for url in [] if origins else self.settings.order:
            files += (listed := self.files(url, name))
            if listed and not self.settings.indexes.strategy.startswith("unsafe"):
                break
        spellings: dict[str, list[File]] = {}
        for file in files:
            spellings.setdefault(file["version"], []).append(file)
        found: dict[Version, Release] = {}
        for text, group in spellings.items():
            with suppress(InvalidVersion):
                version = Version(text)
                found.setdefault(version, Release(version)).files.extend(group)
        # Where 2.4.0+cpu is the build for this system, a plain 2.4.0 for others is no release.
        for version in {Version(v.public) for v in found if v.local}.intersection(found):
            names = [file["filename"] for file in found[version].files]
            if not any(_platform_fits(n[:-4].rpartition("-")[2], hardware.system()) for n in names):
                del found[version]
        return [found[version] for version in sorted(found)]

    def files(self, origin: str, name: str) -> list[File]:
        """The files of this package on one index, each with its `version` and `origin`."""
        origin = origin or default_index()
        installer.check_exists([origin])
        flat = origin.startswith(FLAT)
        url = origin.removeprefix(FLAT) if flat else f"{origin.rstrip('/')}/{name}/"
        absent = [] if flat else [404, *self.settings.table(origin).get("ignore-error-codes", [])]
        if "pytorch" in urlsplit(url).netloc:  # It answers 403 for what it lacks, as uv knows.
            absent.append(403)
        with self._locks.setdefault(url, threading.Lock()):
            if url not in self._pages:
                self._pages[url] = self._page(url, absent)
                for file in self._pages[url]:
                    parts = FILENAME.fullmatch(file["filename"]) or ("", "", "")
                    file.update(project=parts[1], version=parts[2], origin=origin)
        spellings = {file["project"] for file in self._pages[url]}
        spellings = {spelling for spelling in spellings if name_of(spelling) == name}
        return [file for file in self._pages[url] if file["project"] in spellings]

    def _page(self, url: str, absent: Sequence[int]) -> list[File]:
        if path := local_path(url):
            if (page := path / "index.html" if path.is_dir() else path).is_file():
                return _links(page.read_bytes())
            return [{"filename": file.name} for file in path.glob("*")]
        body = self.download(url, absent)
        try:
            return list(json.loads(body)["files"]) if body.lstrip()[:1] == b"{" else _links(body)
        except (ValueError, KeyError) as error:
            raise BugbookError(f"{installer.UNREACHABLE}: {url}: {error!r}") from None

    def download(self, url: str, absent: Sequence[int] = ()) -> bytes:
        """With uv's retries, passwords and certificates. Empty if the status is in `absent`."""
        url = settings.address(url)
        logins = sorted(settings.logins.copy().items(), reverse=True)
        mine = (login for index, login in logins if f"{url}/".startswith(index.rstrip("/") + "/"))
        hosts = {host.rpartition("//")[2].rstrip("/") for host in self.settings.indexes.trusted}
        trusted = hosts & {urlsplit(url).hostname, urlsplit(url).netloc}
        try:
            reply = _session(int(self._variables.get("UV_HTTP_RETRIES", 3))).get(
                url,
                headers={"Accept": ACCEPT},
                auth=next(mine, None),
                timeout=float(self._variables.get("UV_HTTP_TIMEOUT", 30)),
                verify=not trusted and self._variables.get("SSL_CERT_FILE", True),
                cert=self._variables.get("SSL_CLIENT_CERT"),
            )
            if reply.status_code in absent:
                return b""
            if reply.status_code in (401, 403):
                raise BugbookError(f"{installer.REFUSED}: {reply.status_code} for {redact(url)}")
            reply.raise_for_status()
        except (OSError, ValueError) as error:
            raise BugbookError(f"{installer.UNREACHABLE}: {one_line(redact(str(error)))}") from None
        return reply.content


@functools.cache
def _session(retries: int) -> "requests.Session":
    """It keeps its connections open. requests is slow to import, and not every search needs it."""
    import requests
    from requests.adapters import HTTPAdapter, Retry

    session = requests.Session()
    again = Retry(retries, backoff_factor=0.3, status_forcelist=[408, 429, 500, 502, 503, 504])
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=again))
    return session


def _links(page: bytes) -> list[File]:
    """An index's HTML page, in the form of its JSON."""
    from html.parser import HTMLParser

    files = []

    class Links(HTMLParser):
        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            given = {name.removeprefix("data-"): value for name, value in attrs}
            if tag == "a" and (link := urlsplit(given.get("href") or "")).path:
                hashes = dict([link.fragment.partition("=")[::2]])
                name = unquote(link.path.rpartition("/")[2])
                files.append(
                    given | {"filename": name, "yanked": "yanked" in given, "hashes": hashes}
                )

    Links().feed(page.decode(errors="replace"))
    return files
