"""List a package's releases, from the indexes that uv would use."""

import functools
import json
import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import requests
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from requests.adapters import HTTPAdapter, Retry

from bugbook.envs import installer, settings
from bugbook.envs.lockwriter import fits
from bugbook.system import hardware
from bugbook.system.errors import BugbookError
from bugbook.system.secrets import redact
from bugbook.system.text import one_line

FILENAME = re.compile(r"(.+?)-(\d[^-]*)(?:(?:-[^-]+){3,4}\.whl|\.tar\.gz|\.zip)")
ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"
# In what `uv --show-settings` prints, with its white space removed.
NAMED_INDEX = re.compile(r'IndexName\("([^"]+)".*?given:Some\("([^"]+)"')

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


class Index:
    def __init__(self) -> None:
        self._variables = settings.for_uv()
        # uv has merged its files and variables; it prints the default index first.
        said = installer.resolve(
            [], "--python", sys.executable, "--emit-index-url", "--emit-find-links"
        )
        indexes = re.findall(r"(?m)^--(?:extra-)?index-url (.+)", said)
        self._indexes = indexes[1:] + indexes[:1]
        self._links = re.findall(r"(?m)^--find-links (.+)", said)
        self._session = requests.Session()
        retries = int(self._variables.get("UV_HTTP_RETRIES", 3))
        again = Retry(retries, backoff_factor=0.3, status_forcelist=[408, 429, 500, 502, 503, 504])
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=again))

    def releases(self, name: str) -> list[Release]:
        """Oldest version first."""
        found: dict[Version, Release] = {}
        spellings: dict[tuple[str, str], list[File]] = {}
        for file in self._files(name):
            if parts := FILENAME.fullmatch(file["filename"]):
                spellings.setdefault((parts[1], parts[2]), []).append(file)
        for (project, text), group in spellings.items():
            with suppress(InvalidVersion):
                if canonicalize_name(project) == name:
                    version = Version(Version(text).public)
                    found.setdefault(version, Release(version)).files.extend(group)
        if not found:
            raise BugbookError(f"unknown package {name!r}: the package index has no release of it")
        return [found[version] for version in sorted(found)]

    @functools.cached_property
    def _settings(self) -> str:
        return "".join(installer.uv("pip", "compile", "--show-settings", "-").split())

    def _files(self, name: str) -> list[File]:
        files = [file for link in self._links for file in self._page(link)]
        for index in self._indexes:
            # PyTorch's index answers 403 for what it does not have, and uv goes on to the next.
            last = index == self._indexes[-1]
            listed = self._page(f"{index.rstrip('/')}/{name}/", (404,) if last else (403, 404))
            files += listed
            if last or (listed and "index_strategy:Unsafe" not in self._settings):
                break
        return files

    def _page(self, url: str, absent: tuple[int, ...] = (404,)) -> list[File]:
        if not url.startswith(("http://", "https://")):
            return _local_files(url)
        insecure = self._variables.get("UV_INSECURE_HOST", "").split()
        trusted = {urlsplit(url).hostname, urlsplit(url).netloc}.intersection(insecure)
        try:
            response = self._session.get(
                url,
                headers={"Accept": ACCEPT},
                auth=self._login(url),
                timeout=float(self._variables.get("UV_HTTP_TIMEOUT", 30)),
                verify=not trusted and self._variables.get("SSL_CERT_FILE", True),
                cert=self._variables.get("SSL_CLIENT_CERT"),
            )
            if response.status_code in absent:
                return []
            response.raise_for_status()
            if "json" in response.headers.get("Content-Type", ""):
                return list(json.loads(response.content)["files"])
            return _Links(response.content).files
        except (OSError, ValueError, KeyError) as error:
            raise BugbookError(
                f"the package index is unreachable, slow or failing: {one_line(redact(str(error)))}"
            ) from None

    def _login(self, url: str) -> tuple[str, str] | None:
        """The credentials that uv's variables hold for a named index."""
        if any(re.fullmatch(r"UV_INDEX_.+_PASSWORD", name) for name in os.environ):
            for name, address in NAMED_INDEX.findall(self._settings):
                prefix = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"
                if url.startswith(address.rstrip("/") + "/") and f"{prefix}_PASSWORD" in os.environ:
                    return os.environ.get(f"{prefix}_USERNAME", ""), os.environ[
                        f"{prefix}_PASSWORD"
                    ]
        return None


class _Links(HTMLParser):
    """An index's HTML page, in the form of its JSON."""

    def __init__(self, page: bytes) -> None:
        super().__init__()
        self.files: list[File] = []
        self.feed(page.decode(errors="replace"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name.removeprefix("data-"): value for name, value in attrs}
        if tag == "a" and (address := given.get("href")):
            name = unquote(urlsplit(address).path.rpartition("/")[2])
            self.files.append(given | {"filename": name, "yanked": "yanked" in given})


def _local_files(location: str) -> list[File]:
    path = Path(url2pathname(urlsplit(location).path) if location.startswith("file:") else location)
    page = path / "index.html" if path.is_dir() else path
    if page.is_file():
        return _Links(page.read_bytes()).files
    return [{"filename": file.name} for file in path.glob("*")]
