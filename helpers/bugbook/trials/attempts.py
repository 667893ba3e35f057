"""Run a test once, in a new process of some interpreter, and say what came of it."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bugbook.kernel import overlay
from bugbook.kernel.client import Audience, Kernel, Request
from bugbook.kernel.failures import EXIT, HANG, Failure
from bugbook.system import cache, processes
from bugbook.system.errors import BugbookError
from bugbook.system.hardware import CPU, Device
from bugbook.trials import denials, printed
from bugbook.trials.inventory import Inventory, project_around
from bugbook.trials.reproducers import Reproducer
from bugbook.trials.reuse import Package
from bugbook.trials.workplace import Workplace

DISK_FULL = re.compile(r"No space left on device|[Dd]isk quota exceeded|database or disk is full")
KEPT = 400_000  # Characters of each stream.


@dataclass(frozen=True)
class Outcome:
    """Raw text, with paths as the user knows them. Mask it before it is shown."""

    failure: Failure | None = None
    obstacle: str = ""  # Why the test was never reached.
    out: str = ""
    err: str = ""
    seconds: float = 0.0
    device: str = "cpu"
    lacks: str = ""  # A file that the failure names, and that was left out of the copy.
    denied: Sequence[str] = ()  # The paths that it was not allowed to write to, as it knew them.
    read: Sequence[str] = ()  # The user's files that its Python code opened.
    imported: Sequence[str] = ()  # Top-level modules.
    traced: str = ""  # What `inside/tracer.py` noted.
    packages: Mapping[str, Package] = field(default_factory=dict)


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
) -> Outcome:
    """`writable` is in addition to the workplace. A test hangs only if it does so twice."""
    if test.pins and device.kind == "cpu":
        device = replace(device, cores=test.pins.cores)
    start, notes = workplace.at(test.start), workplace.at("/.bugbook")
    env = workplace.variables(variables, test.start) | {"BUGBOOK_NOTES": str(notes)}
    hangs = 0
    while True:
        workplace.prepare()
        places = [*workplace.writable(env), *map(str, writable)]
        sealed = "sealed" if processes.can_deny_writes() else ""
        notes.mkdir()
        (notes / "writable").write_bytes(os.fsencode("\0".join([sealed, *places])))
        with processes.only_writing(places):
            kernel = Kernel(python, env, device, start)
        try:
            outcome = _run(test, kernel, workplace, timeout())
        finally:
            kernel.stop()
        outcome = _with_notes(outcome, notes, start, [*places, kernel.scratch])
        hung = bool(outcome.failure and outcome.failure.name == HANG)
        hangs += hung
        workplace.make_room_for_downloads(env, outcome.denied)
        may_write_more = outcome.denied and not set(workplace.writable(env)) <= set(places)
        if not (hung and hangs == 1) and not may_write_more:
            break
    if outcome.failure or outcome.obstacle:
        said = f"{outcome.obstacle} {outcome.failure} {outcome.err[-2000:]}"
        if DISK_FULL.search(said):
            raise BugbookError(
                "the disk is full, so the test cannot be judged. Make room, and repeat"
            )
    return _as_the_user_knows_it(replace(outcome, device=device.kind), workplace, start, python)


class _Transcript(Audience):
    def __init__(self) -> None:
        self.stdout = self.stderr = ""

    def out(self, text: str) -> None:
        self.stdout = (self.stdout + text)[-KEPT:]

    def err(self, text: str) -> None:
        self.stderr = (self.stderr + text)[-KEPT:]

    def display(self, data: dict[str, str], **options: object) -> None:
        self.out(data.get("text/plain", "") + "\n")


def _run(test: Reproducer, kernel: Kernel, workplace: Workplace, timeout: float) -> Outcome:
    said, seconds, failure = _Transcript(), 0.0, None
    for step in test.steps:
        started = time.monotonic()
        kernel.submit(_moved(step.request, workplace))
        failure = kernel.wait((step.prepares and step.timeout) or timeout, said).failure
        if failure and failure.message.startswith(overlay.NOT_FETCHED):
            raise BugbookError(failure.message)
        if failure and step.prepares:
            return Outcome(failure, obstacle="the set-up fails")
        seconds += 0 if step.prepares else time.monotonic() - started
        if failure and step.may_fail and not kernel.stopped:
            failure = None
        if failure:
            break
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
    denied, imported = noted["denied"], noted["imported"]
    return replace(outcome, denied=denied, read=read, imported=imported, traced=texts["trace"])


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
    out, err = plain(outcome.out), plain(outcome.err)
    return replace(outcome, failure=failure, out=out, err=err, lacks=lacks, read=read)
