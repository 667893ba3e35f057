"""Find cases, and read what their notebooks say without running them."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from bugbook.cases import ipynb
from bugbook.envs.pins import OPTIONS, Pins, declare
from bugbook.notebook import cells
from bugbook.notebook.cells import Cell
from bugbook.system import cache
from bugbook.system.errors import BugbookError
from bugbook.system.secrets import redact

FACT = re.compile(r"(?m)^- \*\*(.+?):\*\* (.+(?:\n  .+)*)")
MESSAGE = re.compile(r"(?s)(?!`[\w.]+` )`.*`")  # But not "`f` is slower than `g`".
KINDS = (
    "exception", "wrong value", "NaN", "hang", "crash", "leak", "slowdown", "race", "broken upgrade"
)  # fmt: skip


class Case:
    def __init__(self, path: Path) -> None:
        self.path, self.id = path.resolve(), path.stem
        self.notebook = ipynb.load(path)
        self.code = ipynb.sources(self.notebook, "code")
        prose = ipynb.sources(self.notebook, "markdown")
        # The heading is often a pasted error, and is repeated in lists and indexes.
        opening = redact(next((text for text in prose if text.startswith("# ")), f"# {self.id}"))
        heading, *paragraphs = opening.split("\n\n")
        # It is the library's message, wholly in backticks, or else the symptom in words.
        self.heading = heading[2:].strip()
        self.has_message = bool(MESSAGE.fullmatch(self.heading))
        self.error = self.heading.strip("` ") if self.has_message else self.heading.replace("`", "")
        self.title = " ".join(paragraphs[0].split()).strip("*") if paragraphs else self.id
        self.facts = {name: " ".join(text.split()) for name, text in FACT.findall(opening)}

    @cached_property
    def cells(self) -> list[Cell]:
        try:
            return [cell for source in self.code if (cell := cells.read(source))]
        except BugbookError as error:
            raise BugbookError(f"{self.id}: {error}") from None

    @cached_property
    def trigger(self) -> Cell:
        """The last cell of the probe: it fails where the bug is present."""
        marked = [cell for cell in self.cells if cell.probe]
        if not marked or not marked[-1].fails or any(cell.fails for cell in marked[:-1]):
            raise BugbookError(
                f"{self.id} has no probe: the last --probe cell, and no other, must have --fails"
            )
        return marked[-1]

    @property
    def symptoms(self) -> list[Cell]:
        """Other symptoms of the bug. Each runs after the probe's preparation, like the trigger."""
        if any(cell.symptom and not cell.fails for cell in self.cells):
            raise BugbookError(f"{self.id}: a --symptom cell must say how it fails, with --fails")
        return [cell for cell in self.cells if cell.symptom and cell is not self.trigger]

    @property
    def workaround(self) -> str:
        """The code that a reader can paste into their own project."""
        return "\n\n\n".join(cell.body.strip() for cell in self.cells if cell.workaround)

    @property
    def advice(self) -> str:
        """The Workaround fact, without the links that work only inside the notebook."""
        return re.sub(r"\[([^\[\]]+)\]\(#[^()\s]+\)", r"\1", self.facts.get("Workaround", ""))

    @property
    def kind(self) -> str:
        """One of KINDS: the first that the Symptom fact names, or else how the probe fails."""
        named = re.search(rf"(?i)\b({'|'.join(KINDS)})\b", self.facts.get("Symptom", ""))
        if named:
            return next(kind for kind in KINDS if kind.lower() == named[0].lower())
        return kind_of(self.trigger.fails[0])

    @cached_property
    def environments(self) -> dict[str, Pins]:
        found: dict[str, Pins] = {}
        for name, call in self._calls("environment"):
            options = {word.arg: word.value for word in call.keywords}
            like = found.get(ast.unparse(options.pop("like"))) if "like" in options else None
            if not isinstance(options.get("cores"), ast.Constant):  # It changes no package.
                options.pop("cores", None)
            given = {key: self._literal(options[key]) for key in OPTIONS if key in options}
            found[name] = declare(*map(self._literal, call.args), like=like, **given)
        return found

    @property
    def broken(self) -> Pins:
        """The environment in which the probe fails, or else the first cell that is to fail."""
        failing = sorted((cell for cell in self.cells if cell.fails), key=lambda c: not c.probe)
        if not failing or failing[0].names[0] not in self.environments:
            raise BugbookError(
                f"{self.id} is not a case: it needs a `bugbook.environment` "
                "and a `%%on` cell there with --fails"
            )
        return self.environments[failing[0].names[0]]

    @cached_property
    def parameters_cell(self) -> ipynb.Json | None:
        """Kaggle drops tags when it saves, so the cell is also known by its first words."""
        for cell in self.notebook["cells"]:
            tagged = "parameters" in ipynb.tags(cell)
            if "outputs" in cell and (tagged or cell["source"].startswith("# Parameters")):
                return dict(cell)
        return None

    @cached_property
    def parameters(self) -> dict[str, Any]:
        source = self.parameters_cell["source"] if self.parameters_cell else ""
        return {name: self._literal(value) for name, value in _statements(source) if name}

    @property
    def sweeps(self) -> dict[str, dict[str, Any]]:
        """The options that the notebook gives to each `bugbook.timeline`, by its name."""
        return {
            self._literal(call.args[0]): {str(w.arg): self._literal(w.value) for w in call.keywords}
            for _, call in self._calls("timeline")
        }

    def files(self) -> list[Path]:
        """The locks and the sweep that the notebook reads, as far as they exist."""
        from bugbook.envs import lockfile

        names = [f"locks/{pins.key}.txt" for pins in self.environments.values()]
        names += [f"sweeps/{Path(name).name}.json" for name in self.sweeps]
        found = (lockfile.locate(name, self.path.parent) for name in dict.fromkeys(names))
        return [path for path in found if path]

    def _calls(self, function: str) -> Iterator[tuple[str, ast.Call]]:
        for source in self.code:
            if f"bugbook.{function}" in source and not cells.is_pinned(source):
                for name, value in _statements(source):
                    if isinstance(value, ast.Call) and (
                        ast.unparse(value.func) == f"bugbook.{function}"
                    ):
                        yield name, value

    def _literal(self, node: ast.expr) -> Any:
        try:
            return ast.literal_eval(node)
        except ValueError:
            raise BugbookError(
                f"{self.id}: `{ast.unparse(node)}` must be written out as a plain value, "
                "because bugbook reads it without running the notebook"
            ) from None


def kind_of(expected: str) -> str:
    """The kind of failure that a `--fails` describes."""
    name = expected.partition(":")[0].strip()
    if name.startswith("SIG"):
        return "crash"
    return {"Hang": "hang", "AssertionError": "wrong value"}.get(name, "exception")


def find(name: str) -> Case:
    """The case with this id, in the collection or nearby, or else at this path."""
    if re.fullmatch(r"[\w-]+", name):
        for folder in (cache.COLLECTION, Path(), Path("notebooks")):
            if (path := folder / f"{name}.ipynb").is_file():
                return Case(path)
    if Path(name).is_file():
        return Case(Path(name))
    known = ", ".join(path.stem for path in sorted(cache.COLLECTION.glob("*.ipynb")))
    raise BugbookError(f"unknown case {name!r}; give a notebook's path or one of: {known}")


def select(names: Sequence[str]) -> list[Case]:
    """The cases named, where a folder names all in it and no name means the whole collection."""
    chosen: dict[str, Case] = {}
    for name in names or [str(cache.COLLECTION)]:
        paths = sorted(Path(name).glob("*.ipynb"))
        is_id = not Path(name).is_absolute() and (cache.COLLECTION / f"{name}.ipynb").is_file()
        for case in map(Case, paths) if paths and not is_id else [find(name)]:
            if chosen.setdefault(case.id, case).path != case.path:
                raise BugbookError(f"two notebooks are both named {case.id}; rename one")
    return list(chosen.values())


def _statements(source: str) -> Iterator[tuple[str, ast.expr]]:
    """Top-level assignments as (name, value), and bare expressions with an empty name."""
    with suppress(SyntaxError):  # Running the cell will report it.
        for node in ast.parse(re.sub(r"(?m)^[%!].*", "", source)).body:
            if isinstance(node, ast.Assign):
                yield ast.unparse(node.targets[0]), node.value
            elif isinstance(node, ast.AnnAssign) and node.value:
                yield ast.unparse(node.target), node.value
            elif isinstance(node, ast.Expr):
                yield "", node.value
