"""An environment that holds one recipe after another, and always equals a fresh install of it.

Only the packages that differ are changed, so torch stays put. But uv removes a package's files even
where another package owns them too, so those others are then installed again.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bugbook.envs import sharing
from bugbook.envs.environments import Scratch
from bugbook.trials.recipes import Recipe


class Package(NamedTuple):
    """What the searches need to know of an installed package."""

    needs: Sequence[str]  # Its requirements, without those of its extras.
    modules: frozenset[str]  # At the top level.


class _Install(NamedTuple):
    stamp: object  # Changes whenever the package is installed.
    hashes: Mapping[str, str]  # By file. A wheel need not give them.
    package: Package


class Reused(Scratch):
    def __init__(self, linked: bool) -> None:
        super().__init__()
        self.linked = linked
        self._records: dict[str, _Install] = {}

    @property
    def contents(self) -> dict[str, Package]:
        return {name: record.package for name, record in self._records.items()}

    def hold(self, recipe: Recipe, projects: Sequence[str] = ()) -> None:
        pinned, before = "\n".join([*recipe.pins, *projects]), self._records
        self.install(pinned, *recipe.options)
        self._records = self._read()
        # One at a time and by name, so that the same package always has the last word.
        for name in sorted(self._damaged(before)):
            self.install(pinned, *recipe.options, again=[name])
            self._records = self._read()

    def create(self, interpreter: Path) -> None:
        super().create(interpreter)
        self._records = {}

    def _damaged(self, before: Mapping[str, _Install]) -> set[str]:
        """The packages that may lack a file of theirs, or have another package's in its place."""
        now = self._records
        moved = [
            r
            for name, r in (*before.items(), *now.items())
            if before.get(name) is not now.get(name)
        ]
        touched = {file for record in moved for file in record.hashes}
        damaged: set[str] = set()
        while True:
            owners: dict[str, set[tuple[str, str]]] = defaultdict(set)
            for name, record in (*before.items(), *now.items()):
                for file in record.hashes.keys() & touched:
                    owners[file].add((name, record.hashes[file]))
            found = {
                name
                for file, claims in owners.items()
                if len(claims) > 1 and self._is_in_doubt(file, claims)
                for name, _ in claims
                if name in now and file in now[name].hashes
            }
            if found <= damaged:
                return damaged
            damaged |= found
            touched |= {file for name in found for file in now[name].hashes}

    def _is_in_doubt(self, file: str, claims: set[tuple[str, str]]) -> bool:
        names, hashes = map(set, zip(*claims, strict=True))
        is_one_file = len(hashes) == 1 and all(hashes)
        return len(names) > 1 and not (is_one_file and (self.packages / file).exists())

    def _read(self) -> dict[str, _Install]:
        records = {}
        for name, info in self.installed().items():
            status = (info / "RECORD").stat()
            stamp, known = (info, status.st_ino, status.st_ctime_ns), self._records.get(name)
            records[name] = known if known and known.stamp == stamp else _record(info, stamp)
        return records


def _record(info: Path, stamp: object) -> _Install:
    hashes = {row[0]: "".join(row[1:2]) for row in sharing.recorded_files(info)}
    headers = (info / "METADATA").read_text("utf-8", "replace").partition("\n\n")[0]
    lines = re.findall(r"(?m)^Requires-Dist: *(.+)", headers)
    needs = [line for line in lines if not re.search(r"\bextra *==", line)]
    tops = {file.partition("/")[0] for file in hashes} - {info.name, ".."}
    return _Install(stamp, hashes, Package(needs, frozenset(top.partition(".")[0] for top in tops)))
