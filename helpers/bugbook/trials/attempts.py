"""Run a test once, in a new process of some interpreter, and say what came of it."""

import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from bugbook.kernel import overlay
from bugbook.kernel.client import Kernel, Request
from bugbook.kernel.failures import EXIT, HANG
from bugbook.system import cache, processes
from bugbook.system.errors import BugbookError
from bugbook.system.hardware import CPU, Device
from bugbook.trials import denials, printed, suites
from bugbook.trials.inventory import Inventory, project_around
from bugbook.trials.outcomes import Outcome, Warned
from bugbook.trials.recipes import Scope
from bugbook.trials.reproducers import Reproducer
from bugbook.trials.transcripts import Transcript
from bugbook.trials.workplace import Workplace

DISK_FULL = re.compile(r"No space left on device|[Dd]isk quota exceeded|database or disk is full")
RUNS_A_COMMAND = re.compile(r"(?m)^\s*!")
PLUGIN = "_bugbook_pytest"  # The name of `inside/pytest_plugin.py` in a trial.


def inventory_for(
    test: Reproducer, more: Sequence[Path] = (), share: Sequence[str] = ()
) -> Inventory:
    if test.kind == "case":  # It must run on any machine, so it needs nothing else of this one.
        return Inventory([test.start, *more], share, alone=True)
    folders = [test.start]
    if test.file:
        folders.append(test.file if test.file.is_dir() else test.file.parent)
    above = [Path(os.path.abspath(word)) for word in test.command if word.startswith("../")]
    return Inventory([*map(project_around, folders), *filter(Path.exists, above), *more], share)


def attempt(
    test: Reproducer,
    python: Path,
    variables: Mapping[str, str],
    workplace: Workplace,
    timeout: Callable[[], float],
    device: Device = CPU,
    writable: Sequence[Path] = (),
    scope: Scope | None = None,
) -> Outcome:
    """`writable` is in addition to the workplace. A test hangs only if it does so twice."""
    if test.pins and device.kind == "cpu":
        device = replace(device, cores=test.pins.cores)
    start, notes = workplace.at(test.start), workplace.at("/.bugbook")
    env = workplace.variables(variables, test.start) | {"BUGBOOK_NOTES": str(notes)}
    if scope and test.kind in ("pytest", "command"):
        env["PYTEST_PLUGINS"] = ",".join(filter(None, [env.get("PYTEST_PLUGINS"), PLUGIN]))
        env.pop("PYTEST_CURRENT_TEST", None)
    hangs = 0
    while True:
        workplace.prepare()
        places = [*workplace.writable(env), *map(str, writable)]
        sealed = "sealed" if processes.can_deny_writes() else ""
        notes.mkdir()
        (notes / "writable").write_bytes(os.fsencode("\0".join([sealed, *places])))
        if scope:
            (notes / "scope").write_text(json.dumps(asdict(scope)), "utf-8")
        if scope and scope.warnings:
            (notes / "note-warnings").touch()
        with processes.only_writing(places):
            kernel = Kernel(python, env, device, start)
        try:
            outcome = _run(test, kernel, workplace, timeout(), scope)
        finally:
            kernel.stop()
        outcome = _with_notes(outcome, notes, start, [*places, kernel.scratch])
        hung = any(failure.name == HANG for failure in outcome.failures)
        hangs += hung
        workplace.make_room_for_downloads(env, outcome.denied)
        may_write_more = outcome.denied and not set(workplace.writable(env)) <= set(places)
        if not (hung and hangs == 1) and not may_write_more:
            break
    if outcome.failure or outcome.obstacle:
        said = f"{outcome.obstacle} {' '.join(map(str, outcome.failures))} {outcome.err[-2000:]}"
        if DISK_FULL.search(said):
            raise BugbookError(
                "the disk is full, so the test cannot be judged. Make room, and repeat"
            )
    return _as_the_user_knows_it(replace(outcome, device=device.kind), workplace, start, python)


def _run(
    test: Reproducer, kernel: Kernel, workplace: Workplace, timeout: float, scope: Scope | None
) -> Outcome:
    said = Transcript(workplace.at("/.bugbook/tests"), bool(scope and scope.outputs))
    seconds, failure, cells = 0.0, None, {}
    for step in test.steps:
        name = step.request.name
        if scope and name in scope.skip:
            continue
        started = time.monotonic()
        kernel.submit(_moved(step.request, workplace))
        failure = kernel.wait((step.prepares and step.timeout) or timeout, said).failure
        if failure and failure.message.startswith(overlay.NOT_FETCHED):
            raise BugbookError(failure.message)
        if failure and step.prepares:
            return Outcome(failure, obstacle="the set-up fails")
        seconds += 0 if step.prepares else time.monotonic() - started
        cell = said.end_cell(failure)
        if scope and not failure and RUNS_A_COMMAND.search(step.request.code):
            # Jupyter goes on after a script has crashed.
            failure = printed.traceback(cell.out.replace("\r\n", "\n"))
        if failure and step.may_fail and not kernel.stopped:
            failure = None
        if scope and name:
            cells[name] = replace(cell, failure=failure)
            if kernel.stopped or scope.only[-1:] == (name,):
                break
        elif failure:
            break
    if cells:
        failure = next(filter(None, (cell.failure for cell in cells.values())), None)
        return Outcome(failure, "", said.stdout, said.stderr, seconds, parts=cells)
    if failure and failure.name == EXIT and kernel.exit_code() == 0 and test.kind != "case":
        failure = None  # A command's end, or a script's os._exit(0).
    elif failure and failure.name == "NoTestRan":
        return Outcome(obstacle=failure.message, out=said.stdout)
    elif not failure and test.kind in ("script", "pytest"):
        failure = kernel.finish(timeout, said)
    if failure and test.kind != "case":
        failure = printed.explained(failure, said.stdout, said.stderr)
    return Outcome(failure, "", said.stdout, said.stderr, seconds)


def _moved(request: Request, workplace: Workplace) -> Request:
    ours = not request.script or Path(request.script).parent == cache.PACKAGE / "inside"
    script = request.script if ours else str(workplace.at(request.script))
    return replace(request, script=script, arguments=[*map(workplace.translate, request.arguments)])


def _with_notes(outcome: Outcome, notes: Path, start: Path, writable: Sequence[str]) -> Outcome:
    """Add what `inside/witness.py` and `inside/tracer.py` have written."""
    texts = defaultdict(
        str, {file.name: os.fsdecode(file.read_bytes()) for file in notes.glob("*")}
    )
    noted = defaultdict(list)
    for note in texts["witness"].split("\0"):
        kind, _, text = note.partition(":")
        noted[kind].append(text)
    if outcome.failure and not noted["denied"]:
        said = f"{outcome.failure.message[:5000]}\n{outcome.err[-5000:]}"
        path = denials.denied(said, noted["database"], start, writable)
        noted["denied"] = [path] if path else []
    read = [
        path
        for path in noted["read"]
        if not path.startswith((writable[-1], "/proc/", "/sys/", "/dev/"))
    ]
    if texts["tests"]:
        outcome = replace(outcome, parts=suites.parts(texts["tests"], outcome.failure))
    return replace(
        outcome,
        denied=noted["denied"],
        read=read,
        imported=noted["imported"],
        not_found=noted["not found"],
        traced=texts["trace"],
        warnings=[Warned(*json.loads(text)) for text in noted["warning"]],
    )


def _as_the_user_knows_it(
    outcome: Outcome, workplace: Workplace, start: Path, python: Path
) -> Outcome:
    """Without the paths that are particular to one worker, or the frames of our own runners."""

    def plain(text: str) -> str:
        return text.replace(workplace.top, "").replace(f"{python.parents[1]}/", "<env>/")

    failure, lacks = outcome.failure, ""
    if failure:
        lacks = denials.lacked(failure.message, workplace, start)
        frames = tuple(
            frame._replace(own=frame.own or frame.file.startswith(workplace.top))
            for frame in failure.frames
            if not frame.file.startswith(str(cache.PACKAGE / "inside"))
        )
        failure = replace(failure, frames=frames).masked(plain)
    ours = str(cache.root())
    read = [
        plain(p)
        for p in outcome.read
        if plain(p) in workplace.inventory.files or not p.startswith(ours)
    ]
    parts = {
        name: _as_the_user_knows_it(part, workplace, start, python)
        for name, part in outcome.parts.items()
    }
    return replace(
        outcome,
        failure=failure,
        out=plain(outcome.out),
        err=plain(outcome.err),
        lacks=lacks or next((part.lacks for part in parts.values() if part.lacks), ""),
        read=read,
        parts=parts,
        warnings=[
            w._replace(message=plain(w.message), source=plain(w.source), file=plain(w.file))
            for w in outcome.warnings
        ],
        shown=json.loads(plain(json.dumps(outcome.shown, ensure_ascii=False))),
    )
