"""`bugbook check`: run each case's probe in the user's own interpreter, or on a candidate."""

import os
import site
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from bugbook.cases import catalog
from bugbook.cases.catalog import Case
from bugbook.diagnose import candidate
from bugbook.envs import checkouts, lockfile, pythons
from bugbook.envs.pins import name_of
from bugbook.kernel import devices
from bugbook.kernel.client import Kernel, Request
from bugbook.notebook.cells import Cell
from bugbook.system import hardware, variables
from bugbook.system.errors import BugbookError, Unsupported
from bugbook.system.hardware import CPU, Device
from bugbook.system.processes import Pool
from bugbook.system.secrets import redact
from bugbook.system.text import one_line, printable, table
from bugbook.trials import reproducers
from bugbook.trials.attempts import attempt, inventory_for
from bugbook.trials.judge import Judge
from bugbook.trials.verdicts import BAD, GOOD, SKIP, Verdict
from bugbook.trials.workplace import Workplace

STATUSES = {BAD: "affected", GOOD: "unaffected", SKIP: "error"}
VERSIONS = """
import importlib.util, os
from importlib import metadata

def version(library):
    module = library.replace("-", "_")
    origin = getattr(importlib.util.find_spec(module), "origin", None) or ""
    folder = origin.rpartition(os.sep + module)[0]
    # A checkout has no metadata, and outranks what is installed.
    if folder and folder in os.environ.get("PYTHONPATH", "").split(os.pathsep):
        beside = metadata.distributions(name=library, path=[folder])
        return next((found.version for found in beside), "from PYTHONPATH")
    return next((found.version for found in metadata.distributions(name=library)), None)

versions = {library: version(library) for library in libraries}
"""


class Findings(list[dict[str, Any]]):
    """One dict per case, which prints as a table."""

    def as_json(self) -> list[dict[str, Any]]:
        return list(self)

    def __repr__(self) -> str:
        rows = [("case", "status", "library", "")]
        for row in self:
            change = {"fixed": "now fixed, ", "back": "the bug is back, "}.get(row["change"], "")
            library = f"{row['library']} {row['version'] or ''}"
            rows.append((row["id"], row["status"], library, change + row["detail"]))
        lines = [table([[one_line(text, 160) for text in row] for row in rows])]
        for row in self:
            if row["status"] == "affected":
                lines += ["", f"{row['id']}: {row['workaround']}"]
                lines += [f"  {words}: {status}" for words, status in row["symptoms"].items()]
                lines += ["", row["workaround_code"], ""] if row["workaround_code"] else []
                lines.append(f"More: bugbook export {row['id']}")
        return printable("\n".join(lines))


class Interpreter(NamedTuple):
    python: Path
    variables: dict[str, str]

    def start(self, device: Device, folder: str) -> Kernel:
        return Kernel(self.python, self.variables, device, Path(folder))


def check(
    *names: str,
    python: str | None = None,
    device: str = "auto",
    candidates: Sequence[str] = (),
    newest: bool = False,
    library: str | None = None,
    say: Callable[[str], object] = print,
) -> Findings:
    """Whether an interpreter, by default this one, has each case's bug. That installs nothing.

    With `candidates` (releases, checkouts or git URLs) or `newest`, each case is checked in its own
    environment with those in the place of its pins. `library` keeps to the cases about that one.
    """
    if python and (candidates or newest):
        raise BugbookError("check either an interpreter or a candidate, not both")
    for path in filter(None, map(checkouts.path_of, candidates)):
        if not path.exists():
            raise BugbookError(f"there is no checkout or wheel at {path}")
    chosen = _concerned(catalog.select(names), library, [] if names else candidates)
    accelerators = hardware.accelerators(device)
    lockfile.check_system()
    own = None if candidates or newest else _own(python or sys.executable)
    versions = _versions(own, chosen) if own else {}

    def examine(case: Case) -> dict[str, Any]:
        row = _blank_row(case)
        try:
            if own:
                return row | _examine(case, own, versions[row["library"]], device)
            for built in candidate.environments(case, candidates, newest, device):
                with closing(built):
                    made = Interpreter(built.python, variables.for_pinned(built.path))
                    row |= _examine(case, made, built.versions().get(row["library"]), device)
                if row["status"] != "error":
                    break
        except BugbookError as error:
            status = "not-applicable" if isinstance(error, Unsupported) else "error"
            return row | {"status": status, "detail": redact(str(error))}
        say(f"{case.id}: {row['status']} on {row['library']} {row['version']}")
        return row | {"change": candidate.news(case, row["version"], row["probe"])}

    with Pool(1 if accelerators else None) as pool:
        return Findings(pool.map(examine, chosen))


def _concerned(cases: list[Case], library: str | None, candidates: Sequence[str]) -> list[Case]:
    """The cases about the library, or about those that the candidates name."""
    wanted = {name_of(library)} if library else set(map(name_of, candidates))
    if "" in wanted:
        raise BugbookError("say which cases a checkout or URL is for: name them, or give --library")
    found = [case for case in cases if not wanted or case.broken.library in wanted]
    if not found:
        known = ", ".join(sorted({case.broken.library for case in cases}))
        raise BugbookError(f"no case is about {', '.join(sorted(wanted))}; there are: {known}")
    return found


def _own(python: str) -> Interpreter:
    # The user's variables stay as they are: they are part of what is being checked.
    env = {"PYTHONUSERBASE": site.getuserbase(), **os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    if paths := env.get("PYTHONPATH"):  # The probe runs in another folder.
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    return Interpreter(pythons.at(python), env)


def _versions(interpreter: Interpreter, cases: Sequence[Case]) -> dict[str, str | None]:
    request = Request(
        VERSIONS, take={"libraries": [case.broken.library for case in cases]}, give=["versions"]
    )
    with tempfile.TemporaryDirectory(prefix="bugbook-") as empty:
        kernel = interpreter.start(CPU, empty)
        try:
            reply = kernel.run(request, 120)
        finally:
            kernel.stop()
    if reply.failure:
        raise BugbookError(
            f"{interpreter.python} cannot list its packages: {reply.failure.summary()}"
        )
    return dict(reply.given["versions"])


def _blank_row(case: Case) -> dict[str, Any]:
    return {
        "id": case.id,
        "status": "not-applicable",
        "library": case.broken.library,
        "version": None,
        "device": None,
        "detail": "not installed",
        "symptoms": {},
        "change": None,
        "probe": None,
        "workaround": case.advice,
        "workaround_code": case.workaround,
    }


def _examine(
    case: Case, interpreter: Interpreter, version: str | None, requested: str
) -> dict[str, Any]:
    if not version:
        return {}
    with tempfile.TemporaryDirectory(prefix="bugbook-") as empty:
        choice = devices.choose(
            requested, case.broken.accelerators, lambda device: interpreter.start(device, empty)
        )
    cells = [case.trigger, *case.symptoms]
    verdicts = [_verdict(case, cell, interpreter, choice.device) for cell in cells]
    decisive = next((verdict for verdict in verdicts if verdict.outcome == BAD), verdicts[0])
    device = f"{choice.device.name} ({choice.reason})"
    return {
        "status": STATUSES[decisive.outcome],
        "version": version,
        "device": device,
        "detail": f"on {device}" + ("" if decisive.outcome == GOOD else f": {decisive.detail}"),
        "symptoms": {
            cell.symptom or "the reported failure": STATUSES[verdict.outcome]
            for cell, verdict in zip(cells, verdicts, strict=True)
            if case.symptoms
        },
        "probe": STATUSES[verdicts[0].outcome],
    }


def _verdict(case: Case, last: Cell, interpreter: Interpreter, device: Device) -> Verdict:
    test = reproducers.of_case(case, last)
    with closing(Workplace(inventory_for(test))) as workplace:
        outcome = attempt(test, *interpreter, workplace, lambda: last.timeout, device)
    if outcome.failure and outcome.denied:
        return Verdict(SKIP, f"the probe may not write to {outcome.denied[-1]}")
    return Judge(test)(outcome)
