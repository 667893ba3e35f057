"""Keep each package with the index that it belongs to.

Another index may have a package of the same name. That one is never listed, built or installed.
"""

import functools
import hashlib
import re
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bugbook.envs import installer
from bugbook.envs.index import Index, Release, default_index
from bugbook.envs.installer import Origin
from bugbook.envs.pins import local_path, name_of, split_marker, version_of
from bugbook.envs.requirements import Wanted, pin_of
from bugbook.envs.settings import FLAT, Indexes, Settings, address
from bugbook.trials.recipes import Recipe

# A line of uv's output, and the comment below it that says which index it came from.
PINNED = re.compile(r"(?m)^([^\s#].*)(?:\n +# from (.+))?")


class Origins:
    def __init__(self, wanted: Wanted, like: "Origins | None" = None) -> None:
        self.indexes, self._hashes = wanted.indexes, dict(wanted.hashes)
        self._index: Index = Index(Settings(self.indexes), like._index if like else None)
        self._listings: dict[tuple[str, ...], list[Release]] = {}
        # The index of a name or of a pin. An empty one stands for the default index.
        self._known = self._index.settings.origins | wanted.origins

    @property
    def tracked(self) -> bool:
        """Whether a package could come from more than one place, so that recipes must say which."""
        settings = self._index.settings
        several = len(settings.order) + len(settings.indexes.links) > 1
        return several or bool(self._known) or self.indexes != Indexes()

    def remember(self, recipe: Recipe, side: Wanted) -> None:
        """Learn where the packages of OLD or NEW came from."""
        self._known |= side.origins
        self._known |= {pin_of(recipe.lines[o.name]): o.url for o in recipe.origins if o.url}
        self._hashes |= side.hashes
        self.indexes = side.indexes.as_extras().before(self.indexes)
        self._index = Index(Settings(self.indexes), self._index)
        self._listings.clear()

    def releases(self, name: str) -> list[Release]:
        if (key := (name, *self._places(name))) not in self._listings:
            self._listings[key] = self._index.releases(name, key[1:])
        return self._listings[key]

    def resolve(
        self,
        requirements: Sequence[str],
        flags: Sequence[str],
        prefer: Sequence[str],
        overrides: Sequence[str],
        **more: Any,
    ) -> tuple[tuple[str, ...], tuple[Origin, ...]]:
        """The pins and their origins.

        uv ties a package to an index only if it is required directly. So an empty wheel stands in
        for each of the other known packages. If uv selects one, that package is needed, and it
        joins the requirements for another round.
        """
        settings = self._index.settings
        installer.check_exists(settings.order)
        if tracked := self.tracked:
            flags = [*flags, "--emit-index-annotation", f"--config-file={settings.file()}"]
        at_urls = {name_of(item) for item in requirements if " @ " in item}
        known = set(map(name_of, self._known)) - at_urls
        needed = known & {name_of(item) for item in requirements if not split_marker(item)[1]}
        hints = {name_of(item): item for item in (*prefer, *filter(version_of, requirements))}
        with tempfile.TemporaryDirectory(prefix="bugbook-") as folder:
            while True:
                empty = [_empty_wheel(name, Path(folder)) for name in known - needed]
                said = installer.resolve(
                    requirements,
                    *flags,
                    prefer="\n".join(prefer),
                    origins={name: self._index_of(hints.get(name, name)) for name in needed},
                    # uv forgets the index of a package that is overridden.
                    overrides=[*(x for x in overrides if name_of(x) not in known), *empty],
                    **more,
                )
                found = sorted(PINNED.findall(said))
                if not (selected := {name_of(pin) for pin, _ in found} & (known - needed)):
                    break
                needed |= selected
        urls = [*settings.order, *(FLAT + link for link in settings.indexes.links)]
        spelled = {u.removeprefix(FLAT).rstrip("/"): u for u in (*urls, *self._known.values()) if u}
        origins = []
        for pin, url in found:
            url = url and address(re.sub(r"//[^/]*@", "//", url)).rstrip("/")
            index = spelled.get(url, url) if tracked else ""
            origins.append(
                Origin(name_of(pin), index, self._hashes.get(pin_of(pin), ""), _stamp(pin))
            )
        return tuple(pin for pin, _ in found), tuple(sorted(o for o in origins if any(o[1:])))

    def _places(self, name: str) -> list[str]:
        """Its known indexes, NEW's first. The default one counts only if there is no other."""
        urls = [
            url or self._default
            for key, url in self._known.items()
            if key.partition("==")[0] == name
        ]
        return [url for url in dict.fromkeys(urls[::-1]) if url != self._default] or urls[:1]

    def _index_of(self, requirement: str) -> str:
        if (pin := pin_of(requirement)) in self._known:
            return self._known[pin] or self._default
        places = self._places(name := name_of(requirement))
        for release in self.releases(name) if len(places) > 1 else ():
            if str(release.version) == version_of(requirement):
                return str(release.files[0]["origin"])
        return places[0]

    @functools.cached_property
    def _default(self) -> str:
        return Settings().indexes.default or default_index()


def _empty_wheel(name: str, folder: Path) -> str:
    stem = f"{name.replace('-', '_')}-0"
    with zipfile.ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(
            f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 0"
        )
    return f"{name} @ {path.as_uri()}"


def _stamp(pin: str) -> str:
    """A digest of the file on this machine that the pin names, if it names one."""
    path = local_path(pin.partition(" @ ")[2])
    return _digest(path, path.stat().st_ctime_ns) if path and path.is_file() else ""


@functools.cache
def _digest(path: Path, changed: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
