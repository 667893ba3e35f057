"""Split the difference between two versions of a file into named changes, and graft some of them.

The `host` version receives a graft and the `donor` gives it. Comments, layout and docstrings are
no change. A change is named as its code would be reached: `f`, `Class.method` or `CONSTANT`.
"""

import ast
import copy
import difflib
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

MODULE = "<module>"  # The name of statements that bind no name, and of a file taken whole.
FUNCTION = ast.FunctionDef | ast.AsyncFunctionDef
DEFINITION = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
IMPORT = ast.Import | ast.ImportFrom
BLOCKS = ("body", "orelse", "finalbody", "handlers")
Key = tuple[str, int]


class Edit(NamedTuple):
    """Put `text` in place of the host's lines[start:end], which hold `old`."""

    start: int
    end: int
    text: str
    old: Any = None
    new: Any = None
    imports: Sequence[str] = ()  # Instead: those lines import all these, and `text` is to go.


@dataclass
class Change:
    file: str
    name: str
    edits: list[Edit] = field(default_factory=list)

    @property
    def old(self) -> list[Any]:
        return [edit.old for edit in self.edits if edit.old]

    @property
    def new(self) -> list[Any]:
        return [edit.new for edit in self.edits if edit.new]


def between(file: str, host: str | None, donor: str) -> list[Change]:
    old, new = parsed(host or ""), parsed(donor)
    found: dict[str, Change] = {}
    if old and new and _separable(old.body, new.body):
        for name, edit in _Comparison(host or "", donor).blocks(old.body, new.body, ""):
            found.setdefault(name, Change(file, name)).edits.append(edit)
        return list(found.values())
    whole = Edit(0, len(lines_of(host or "")), donor or "\n", old if host else None, new)
    return [Change(file, MODULE, [whole])]


def grafted(host: str, changes: Iterable[Change]) -> str:
    lines = lines_of(host if host.endswith("\n") or not host else host + "\n")
    edits = [edit for change in changes for edit in change.edits]
    dropped = {(edit.start, edit.text) for edit in edits if edit.imports}
    placed = set()
    for start, end, text, _, new, imports in edits:
        if imports:
            text = "".join(line for line in imports if (start, line) not in dropped)
        placed.add((start, end, getattr(new, "lineno", 0), text))
    for start, end, _, text in sorted(placed, reverse=True):
        lines[start:end] = [text]
    return "".join(lines)


def with_docstrings_of(host: str, graft: str) -> str:
    """The graft with the docstrings that the host has, and no others."""
    old, new = parsed(host), parsed(graft)
    if not old or not new:
        return graft
    host_lines, lines = lines_of(host), lines_of(graft)
    kept = {key: _text(host_lines, node) for key, node in _first_statements(old) if _is_text(node)}
    for key, node in reversed(list(_first_statements(new))):
        start = span(node).start - 1
        lines[start : node.end_lineno if _is_text(node) else start] = [kept.get(key, "")]
    return "".join(lines)


def _first_statements(node: Any, scope: str = "") -> Iterator[tuple[str, Any]]:
    """That of each definition, where it has its lines to itself and so may be exchanged."""
    seen = Counter[str]()
    for child in ast.iter_child_nodes(node):
        within = scope
        if isinstance(child, DEFINITION):
            seen[child.name] += 1  # A property and its setter have the same name.
            within, body = f"{scope}.{child.name}{seen[child.name]}", child.body
            inner = (
                each for each in ast.walk(header(child)) if isinstance(each, ast.expr | ast.arg)
            )
            signature = max([child.lineno, *(each.end_lineno or 0 for each in inner)])
            if body[0].lineno > signature and _separable(body, body):
                yield within, body[0]
        yield from _first_statements(child, within)


def lines_of(text: str) -> list[str]:
    """As Python and `patch` count them. `str.splitlines` would also split at a form feed."""
    return re.findall(r".*\n|.+", text)


def span(node: Any) -> range:
    """Its line numbers, with its decorators."""
    if isinstance(node, ast.Module):
        return range(1, span(node.body[-1]).stop if node.body else 1)
    first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
    return range(first, node.end_lineno + 1)


def header(node: Any) -> Any:
    """A statement without the statements inside it."""
    bare = copy.copy(node)
    for block in BLOCKS:
        if inner := getattr(node, block, None):
            bare.end_lineno = max(node.lineno, min(bare.end_lineno, span(inner[0]).start - 1))
            setattr(bare, block, [])
    return bare


def bound(node: Any) -> list[str]:
    """The names that a statement defines or assigns to."""
    if isinstance(node, DEFINITION):
        return [node.name]
    if isinstance(node, ast.alias):
        return [node.asname or node.name.partition(".")[0]]
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return [node.id]
    if isinstance(node, ast.comprehension):
        return []
    return [name for child in ast.iter_child_nodes(node) for name in bound(child)]


class _Comparison:
    def __init__(self, host: str, donor: str) -> None:
        self._host, self._donor = lines_of(host + "\n"), lines_of(donor + "\n")

    def blocks(self, olds: list[Any], news: list[Any], scope: str) -> Iterator[tuple[str, Edit]]:
        unmatched, wanted = _keyed(olds), _keyed(news)
        moved = _moved(unmatched, wanted)
        indent = self._host[olds[0].lineno - 1][: olds[0].col_offset]
        # Nothing may come before the docstring, and nothing else before a `__future__` import.
        top = olds[0].end_lineno if _is_text(olds[0]) else span(olds[0]).start - 1
        first = max([top, *(node.end_lineno for node in olds if _is_future(node))])
        at = first  # Where a new statement goes: after the last one in common.
        for key, new in wanted.items():
            if key not in moved and (old := unmatched.pop(key, None)):
                at = max(first, old.end_lineno)
                yield from self._pair(old, new, scope)
            elif isinstance(new, IMPORT):
                line, text = top if _is_future(new) else at, f"{indent}{ast.unparse(new)}\n"
                yield _name(new, scope), Edit(line, line, text, None, new)
            elif not _is_text(new):
                text = "\n" * isinstance(new, DEFINITION) + _text(self._donor, new)
                yield _name(new, scope), Edit(at, at, text, None, new)
        for old in unmatched.values():
            edit = Edit(span(old).start - 1, old.end_lineno, "", old)
            if isinstance(old, IMPORT):
                together = _keyed([node for node in olds if node.lineno == old.lineno]).values()
                lines = [f"{indent}{ast.unparse(node)}\n" for node in together]
                edit = edit._replace(text=f"{indent}{ast.unparse(old)}\n", imports=lines)
            if not _is_text(old):
                yield _name(old, scope), edit

    def _pair(self, old: Any, new: Any, scope: str) -> Iterator[tuple[str, Edit]]:
        same_text = _text(self._host, old) == _text(self._donor, new)
        if same_text or isinstance(old, IMPORT):
            return
        if type(old) is type(new) and (inner := _inner_blocks(old, new)):
            within = f"{scope}{old.name}." if isinstance(old, ast.ClassDef) else scope
            for olds, news in inner:
                yield from self.blocks(olds, news, within)
            old, new = header(old), header(new)
        if _meaning(old) != _meaning(new):
            text = _text(self._donor, new)
            yield _name(new, scope), Edit(span(old).start - 1, old.end_lineno, text, old, new)


def parsed(source: str) -> ast.Module | None:
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Old code has escapes that today's Python warns of.
        return ast.parse(source.removeprefix("\ufeff"))
    return None


def _keyed(block: list[Any]) -> dict[Key, Any]:
    """Statements by what identifies them in any version. Each imported name stands alone."""
    found, seen = {}, Counter[str]()
    for statement in block:
        for alias in statement.names if isinstance(statement, IMPORT) else [None]:
            node = copy.copy(statement)
            if alias:
                node.names = [alias]
                key = ast.dump(node)
            elif isinstance(node, ast.If):
                key = ast.dump(node.test)
            else:
                key = "text" if _is_text(node) else "".join(bound(node)[:1]) or ast.dump(node)
            seen[key] += 1
            found[key, seen[key]] = node
    return found


def _moved(olds: dict[Key, Any], news: dict[Key, Any]) -> set[Key]:
    """The statements that have changed places. Those that hold a definition or import stay put."""
    common = {
        key
        for key in olds.keys() & news.keys()
        if not any(isinstance(n, DEFINITION | IMPORT) for n in ast.walk(olds[key]))
        and not _is_text(olds[key])
    }
    before, after = ([key for key in side if key in common] for side in (olds, news))
    runs = difflib.SequenceMatcher(None, before, after, autojunk=False).get_matching_blocks()
    return common - {key for start, _, size in runs for key in before[start : start + size]}


def _inner_blocks(old: Any, new: Any) -> list[tuple[list[Any], list[Any]]]:
    """Those of a class, or of an `if` or `try` around definitions, if they can be taken apart."""
    if isinstance(old, FUNCTION) or not any(isinstance(n, DEFINITION) for n in ast.walk(old)):
        return []
    if [*map(ast.dump, getattr(old, "handlers", []))] != [
        *map(ast.dump, getattr(new, "handlers", []))
    ]:
        return []
    pairs = [(getattr(old, block, []), getattr(new, block, [])) for block in BLOCKS[:3]]
    pairs = [pair for pair in pairs if any(pair)]
    on_own_lines = all(node.body[0].lineno > node.lineno for node in (old, new))
    return pairs if on_own_lines and all(_separable(*pair) for pair in pairs) else []


def _separable(olds: list[Any], news: list[Any]) -> bool:
    """Whether each statement has its lines to itself, at the same indentation in both."""
    return bool(olds and news and olds[0].col_offset == news[0].col_offset) and all(
        one.end_lineno < other.lineno for block in (olds, news) for one, other in pairwise(block)
    )


def _name(node: Any, scope: str) -> str:
    names = set(bound(node)) - {"*"}
    return scope + names.pop() if len(names) == 1 else scope.rstrip(".") or MODULE


def _text(lines: list[str], node: Any) -> str:
    return "".join(lines[span(node).start - 1 : node.end_lineno])


def _is_text(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _is_future(node: Any) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def _meaning(node: Any) -> str:
    """Equal for statements that differ only in layout, comments and docstrings."""
    if isinstance(node, FUNCTION):
        body = [ast.dump(inner) for inner in node.body if not _is_text(inner)]
        return f"{ast.dump(header(node))}{body}"
    return "" if _is_text(node) else ast.dump(node)
