"""Rank the changes between two releases, and work out which of them need which others."""

import ast
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Any

from bugbook.diagnose.grafts import changes
from bugbook.diagnose.grafts.changes import FUNCTION, IMPORT, MODULE, Change, span
from bugbook.diagnose.grafts.contents import Contents
from bugbook.kernel.failures import Failure

WORD = re.compile(r"[A-Za-z_]\w{2,}")


class Suspects:
    """The changes that would make `host` like `donor`, in the files that the test loads.

    Each is known by a key, `file:name`. `bad` is whichever of the two releases has the bug.
    """

    def __init__(
        self, host: Contents, donor: Contents, bad: Contents, failure: Failure | None, test: str
    ) -> None:
        self.host, self.donor, self._bad, self._failure = host, donor, bad, failure
        self._clues = set(WORD.findall(f"{test} {failure.gist if failure else ''}"))
        self.changes = {
            f"{file}:{change.name}": change
            for file in sorted({*host.ran, *donor.ran} & donor.sources.keys())
            if host.sources.get(file) != donor.sources[file]
            for change in changes.between(file, host.sources.get(file), donor.sources[file])
        }
        self.ran = set(filter(self._is_involved, self.changes))
        self.used = {key for key, change in self.changes.items() if self._is_used(change)}
        self._words = {key: self._differences(self.changes[key]) for key in self.ran | self.used}
        self._commonness = Counter(word for words in self._words.values() for word in words)
        self.likely = sorted(sorted(self._words), key=self._rank, reverse=True)
        self.ranked = [*self.likely, *(key for key in self.changes if key not in self._words)]
        self.in_traceback = [key for key in self.likely if self._traceback_place(key)]

    @cached_property
    def forces(self) -> dict[str, set[str]]:
        """A change needs the new helpers, constants, imports and files that its code names.

        One that takes a name away needs the changes that stop using that name.
        """
        added, removed = defaultdict(list), defaultdict(list)
        for key, change in self.changes.items():
            had, has = (
                {n for node in s for n in changes.bound(node)} for s in (change.old, change.new)
            )
            for name in has - had:
                added[name].append(key)
            for name in had - has if "." not in change.name else ():
                removed[name].append(key)
        forces = {key: set(self._named(c.new, c, added)) for key, c in self.changes.items()}
        for key, change in self.changes.items():
            for gone in self._named(change.old, change, removed):
                forces[gone].add(key)
        return forces

    @property
    def has_moved_code(self) -> bool:
        """Whether statements that run on import have changed places. No graft covers that."""

        def statements(source: str) -> list[str]:
            body = module.body if (module := changes.parsed(source)) else []
            kept = (
                node
                for node in body
                if not isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef)
                or (isinstance(node, ast.FunctionDef) and node.decorator_list)
            )
            return list(dict.fromkeys(map(ast.dump, kept)))

        for file in self.host.ran.keys() & self.host.sources.keys() & self.donor.sources.keys():
            if self.host.sources[file] != self.donor.sources[file]:
                old, new = (statements(side.sources[file]) for side in (self.host, self.donor))
                if [each for each in old if each in new] != [each for each in new if each in old]:
                    return True
        return False

    def files(self, keys: Iterable[str]) -> dict[str, str]:
        """The host's files as they are with these changes."""
        by_file = defaultdict(list)
        for key in sorted(keys):
            by_file[self.changes[key].file].append(self.changes[key])
        sources = self.host.sources
        return {file: changes.grafted(sources.get(file, ""), by_file[file]) for file in by_file}

    def remedy(self, failure: Failure, grafted: Collection[str]) -> str | None:
        """The change that a graft most likely lacks, to judge by the new failure that it brings."""
        named = set(re.findall(r"""['"`](\w+)['"`]""", failure.gist))
        frames = [frame for frame in failure.frames if frame.path in self.host.sources][-2:]
        places = {(frame.path, frame.function) for frame in frames}
        raising = {
            key
            for frame in frames[-1:]
            for key, change in self.changes.items()
            if change.file == frame.path and frame.line in self._lines_taken_out(change)
        }

        def signs(key: str) -> tuple[bool, ...]:
            file, name = self.changes[key].file, self.changes[key].name
            short = name.rpartition(".")[2]
            return (
                key in self.ran and f"{name}()" in failure.gist,
                short in named,
                key in raising,
                key in self.ran and (file, short) in places,
                key in self.ran and bool(named & self._words[key]),
            )

        best = max((key for key in self.ranked if key not in grafted), key=signs, default=None)
        return best if best and any(signs(best)) else None

    def _rank(self, key: str) -> tuple[float, ...]:
        """Higher is likelier. Each rule only decides where those before it are tied."""
        change = self.changes[key]
        depths = [depth for depth in self._lines(change, self._bad).values() if depth]
        return (
            # Code that both releases have comes before what was only added or removed.
            bool(change.old and change.new) or bool(self._traceback_place(key)),
            # The traceback's code comes first, from the error outwards.
            self._traceback_place(key),
            # Then the functions that the failing test called, unless no changed line was reached.
            bool(depths) and self._is_reached(change),
            # Then those that share words with the test or its error. A word in n changes is 1/n.
            sum(1 / self._commonness[word] for word in sorted(self._words[key] & self._clues)),
            # Then those that are the fewest calls away from the test.
            -min(depths, default=math.inf),
        )

    def _is_reached(self, change: Change) -> bool:
        return any(
            isinstance(node, FUNCTION) or self._lines(change, side).keys() & span(node)
            for side in (self.host, self.donor)
            for node in self._differing(change, side)
        )

    def _lines_taken_out(self, change: Change) -> set[str]:
        """By their text, since a graft moves the lines of its file."""
        lines = changes.lines_of(self.host.sources[change.file])
        edits = change.edits
        old = {line.strip() for edit in edits for line in lines[edit.start : edit.end]}
        return old - {line.strip() for edit in edits for line in edit.text.splitlines()}

    def _nodes(self, change: Change, side: Contents) -> list[Any]:
        return change.old if side is self.host else change.new

    def _lines(self, change: Change, side: Contents) -> dict[int, int]:
        ran = side.ran.get(change.file, {})
        return {n: ran[n] for node in self._nodes(change, side) for n in span(node) if n in ran}

    def _traceback_place(self, key: str) -> int:
        """The number of its last frame in the traceback, from 1. It is 0 if there is none."""
        change = self.changes[key]
        places = (
            place
            for place, frame in enumerate(self._failure.frames if self._failure else (), 1)
            if frame.path == change.file
            and any(frame.number in span(node) for node in self._nodes(change, self._bad))
        )
        return max(places, default=0)

    def _is_involved(self, key: str) -> bool:
        change = self.changes[key]
        ran = self._lines(change, self.host) or self._lines(change, self.donor)
        return bool(ran or self._traceback_place(key))

    def _is_used(self, change: Change) -> bool:
        """Whether it is outside any function, and code that ran mentions it."""
        name = change.name.rpartition(".")[2]
        is_function = any(isinstance(node, FUNCTION) for node in change.old + change.new)
        is_one_sided = not change.old or not change.new
        if is_function or (is_one_sided and name not in self._clues and "." not in change.name):
            return False
        return name in self._mentioned or name in self._clues

    @cached_property
    def _mentioned(self) -> set[str]:
        words: set[str] = set()
        for file, ran in self._bad.ran.items():
            lines = dict(enumerate(changes.lines_of(self._bad.sources.get(file, "")), 1))
            words.update(re.findall(r"\w+", " ".join(lines.get(number, "") for number in ran)))
        return words

    def _differing(self, change: Change, side: Contents) -> list[Any]:
        """The statements that this side has and the other has not."""
        other = self.donor if side is self.host else self.host
        theirs = set(map(_gist, _statements(self._nodes(change, other))))
        return [
            node for node in _statements(self._nodes(change, side)) if _gist(node) not in theirs
        ]

    def _differences(self, change: Change) -> set[str]:
        nodes = self._differing(change, self.host) + self._differing(change, self.donor)
        texts = (text for node in nodes for text in re.findall(r"'(\w+)'", _gist(node)))
        return {*texts, *change.name.split(".")}

    def _named(
        self, nodes: list[Any], change: Change, by_name: dict[str, list[str]]
    ) -> Iterator[str]:
        """Those of `by_name` that these statements of `change` refer to."""
        for node in (inner for outer in nodes for inner in ast.walk(outer)):
            if isinstance(node, ast.Name):
                scopes = (node.id, f"{change.name.rpartition('.')[0]}.{node.id}", MODULE)
                for key in by_name.get(node.id, []):
                    if self.changes[key].file == change.file and self.changes[key].name in scopes:
                        yield key
            elif isinstance(node, ast.Attribute):
                for key in by_name.get(node.attr, []):
                    other = self.changes[key]
                    is_near = other.file == change.file and "." in other.name
                    is_value = any(isinstance(new, ast.Assign | ast.AnnAssign) for new in other.new)
                    if other.new and (is_near or is_value or key in self.ran):
                        yield key
            elif isinstance(node, IMPORT):
                for alias in node.names:
                    files = _files_of(node, alias.name, change.file)
                    yield from (
                        k for k in by_name.get(alias.name, []) if self.changes[k].file in files
                    )
                    new = (file for file in files if file not in self.host.sources)
                    yield from self.changes.keys() & {f"{file}:{MODULE}" for file in new}


def _statements(nodes: list[Any]) -> list[Any]:
    inner = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.stmt))
    return list(map(changes.header, inner))


def _gist(statement: Any) -> str:
    """What a statement does when it runs. New annotations or docstrings are seldom the cause."""
    if isinstance(statement, FUNCTION):
        values = [*statement.decorator_list, *statement.args.defaults, *statement.args.kw_defaults]
        return "".join(map(ast.dump, filter(None, values)))
    return ast.dump(statement)


def _files_of(node: ast.Import | ast.ImportFrom, name: str, importer: str) -> set[str]:
    """The files that an import of `name` may load."""
    parts = name.split(".")
    if isinstance(node, ast.ImportFrom):
        above = importer.split("/")[: -node.level] if node.level else []
        parts = [*above, *filter(None, (node.module or "").split(".")), name]
    modules = ["/".join(parts[: n + 1]) for n in range(len(parts))]
    return {module + ending for module in modules for ending in (".py", "/__init__.py")}
