"""An executed notebook, and the status that it earns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from bugbook.cases import ipynb
from bugbook.cases.ipynb import PARAMETERS_TAG, Json
from bugbook.notebook import cells
from bugbook.notebook.records import Orders, Ran, Record, Remark, Stopped, Turn
from bugbook.run.results import REPRODUCED

Kind = TypeVar("Kind", bound=Record)
# An export of 0.1.0 carries helpers that send no records, so only their errors' names can speak.
STATUS_IN_0_1 = {"NotReproduced": "not-reproduced", "Unsupported": "skipped"}


@dataclass
class Execution:
    notebook: Json  # As far as it ran.
    records: dict[str, list[Record]] = field(default_factory=dict)  # By the id of their cell.
    problem: str = ""  # What stopped it, if that was not a cell's own error.

    def sent(self, kind: type[Kind], cell: Json | None = None) -> list[Kind]:
        groups = [self.records.get(cell["id"], [])] if cell else self.records.values()
        return [record for group in groups for record in group if isinstance(record, kind)]

    def turns(self) -> int:
        return max(len(self.sent(Turn)) - 1, 0)

    def remarks(self) -> list[str]:
        return [remark.text for remark in self.sent(Remark)]

    def versions(self) -> dict[str, str]:
        return next((ran.versions for ran in self.sent(Ran)), {})


class Ending(NamedTuple):
    status: str
    reason: str = ""
    cell: Json | None = None  # The one that stopped the notebook.


def ending_of(execution: Execution) -> Ending:
    """papermill forgives sys.exit(0) and tagged errors; this does not."""
    for cell in _code(execution.notebook):
        for stopped in execution.sent(Stopped, cell):
            return Ending(stopped.status, stopped.reason, cell)
        for output in cell["outputs"]:
            if output["output_type"] == "error":
                name, message = output["ename"], output["evalue"]
                is_export = "bugbook_export" in execution.notebook["metadata"]
                if is_export and name in STATUS_IN_0_1 and not execution.sent(Ran):
                    return Ending(STATUS_IN_0_1[name], message, cell)
                return Ending("error", f"{name}: {message}", cell)
        if cell["id"] not in execution.records:
            return Ending("error", execution.problem or "a cell did not run")
    return Ending("error", execution.problem) if execution.problem else Ending(REPRODUCED)


def ending_of_probe(execution: Execution, execute: Callable[[Json], Execution]) -> Ending:
    """With other releases than the case's own, the probe decides and other cells may change.

    If one of them stopped the notebook before the probe, `execute` runs the probe alone, and
    `execution` gains its outputs.
    """
    whole, probe = ending_of(execution), _only_the_probe(execution.notebook)
    if whole.status == REPRODUCED or not probe["cells"] or whole.cell in probe["cells"]:
        return whole
    changed = f"Cell {_number(whole.cell, execution.notebook)}" if whole.cell else "A cell"
    said = whole.reason.partition("\n")[0]
    remark = Remark(f"{changed}, outside the probe, stopped the notebook: {said}")
    ending = ending_of(Execution(probe, execution.records))
    if ending.status != REPRODUCED:
        alone = execute(probe)
        ending = ending_of(alone)
        for cell, again in zip(probe["cells"], alone.notebook["cells"], strict=True):
            if cell["id"] not in execution.records and cell["id"] in alone.records:
                cell.update(again)
                execution.records[cell["id"]] = alone.records[cell["id"]]
    execution.records[""] = [remark]
    return ending


def ignored(execution: Execution, orders: Orders) -> str:
    """Which order the notebook did not follow, in words. Empty if it followed them all."""
    failing = [c for c in _code(execution.notebook) if _pinned(c, "fails")]
    deciding = [cell for cell in failing if _pinned(cell, "probe")] or failing
    why = "Its environment is not the one written in the notebook, or it is an export of 0.1.0"
    if orders.changes and not any(execution.sent(Ran, cell) for cell in deciding):
        return f"the failing cell ran without what --with asked for. {why}"
    if orders.take_turns and not execution.sent(Turn):
        return f"the notebook did not take turns. {why}"
    return ""


def _only_the_probe(notebook: Json) -> Json:
    """The probe's cells, with the plain cells that prepare the notebook or declare environments."""
    kept, opening = [], True
    for cell in _code(notebook):
        pinned = cells.is_pinned(cell["source"])
        opening = opening and not pinned
        sets_parameters = {"parameters", PARAMETERS_TAG} & ipynb.tags(cell)
        declares = not pinned and "bugbook.environment" in cell["source"]
        if _pinned(cell, "probe") or opening or sets_parameters or declares:
            kept.append(cell)
    while kept and not (_pinned(kept[-1], "probe") and _pinned(kept[-1], "fails")):
        kept.pop()
    return notebook | {"cells": kept}


def _number(cell: Json, notebook: Json) -> int:
    """Its place in the notebook as written, from 1."""
    above = notebook["cells"][: notebook["cells"].index(cell) + 1]
    return sum(not ipynb.is_injected(other) for other in above)


def _pinned(cell: Json, option: str) -> bool:
    pinned = cells.read(cell["source"]) if cell["cell_type"] == "code" else None
    return bool(pinned and getattr(pinned, option))


def _code(notebook: Json) -> Iterator[Json]:
    return (cell for cell in notebook["cells"] if "outputs" in cell and cell["source"].strip())
