"""`bugbook run`: execute cases side by side and keep a record that survives interruption."""

import os
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from bugbook.cases import exercises, ipynb
from bugbook.cases.catalog import Case
from bugbook.cases.ipynb import Json
from bugbook.envs import checkouts, lockfile
from bugbook.envs.environments import SCRATCH, remove_idle
from bugbook.envs.plans import Plan, download
from bugbook.notebook.records import Orders
from bugbook.run import executions, parameters, results
from bugbook.run.executions import Execution
from bugbook.run.results import REPRODUCED, Result
from bugbook.system import cache, hardware
from bugbook.system.errors import BugbookError, NotReproduced, Unsupported
from bugbook.system.outputs import OutputFolder
from bugbook.system.processes import Pool
from bugbook.system.secrets import redact
from bugbook.system.text import counted, size

# With more than one compile thread, torch starts a second Python as its compiler is imported.
CORE_LIMITS = ("OMP_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS")


@dataclass
class Batch:
    cases: Sequence[Case]
    out: Path
    jobs: int | None = None
    given: Mapping[str, str] = field(default_factory=dict)
    changes: Sequence[str] = ()
    solutions: bool = False
    store: bool = False
    take_turns: bool = False

    def __post_init__(self) -> None:
        """Everything that can be refused is refused here, before any download."""
        accelerators = hardware.accelerators(self.given.get("device", "auto"))
        self._parameters = parameters.for_cases(self.cases, self.given)
        self.changes = list(map(checkouts.absolute, self.changes))
        if self.store and (self.given or self.changes or self.solutions or self.take_turns):
            raise BugbookError("--store keeps the outputs of a plain run, without other options")
        self._folder = OutputFolder(self.out, "run")
        self._notebooks = {case.id: self._prepared(case) for case in self.cases}
        self._folder.check(*results.reports([]))
        on_tpu = any(device.kind == "tpu" for device in accelerators)
        self._pool = Pool(1 if on_tpu else self.jobs)
        self._results: dict[str, Result] = {}
        self._progress: dict[str, str] = {}
        self._lock = threading.Lock()

    def run(self) -> list[Result]:
        order = self._order()
        self._report()
        with self._pool:
            list(self._pool.map(self._run_case, order))
        if self.changes:  # A kernel that was killed could not tidy up after itself.
            remove_idle(SCRATCH)
        return self._finished()

    def _prepared(self, case: Case) -> Json:
        case.broken  # noqa: B018 - A notebook that expects no failure can reproduce none.
        ipynb.publishable(case.notebook, case.path.name)
        target = self.out / f"{case.id}.ipynb"
        if target.exists() and target.samefile(case.path):
            raise BugbookError(f"{target} is the notebook that is to run; choose another --out")
        self._folder.check(target.name, *self._companions(case))
        cells = [
            cell | {"metadata": cell["metadata"] | {"tags": ["parameters"]}}
            if cell == case.parameters_cell
            else cell
            for cell in case.notebook["cells"]
        ]
        notebook = case.notebook | {"cells": cells}
        return exercises.with_answers(notebook) if self.solutions else notebook

    def _companions(self, case: Case) -> dict[str, bytes]:
        """The files to copy, so that the result runs and exports as its source does."""
        files = {f"{path.parent.name}/{path.name}": path.read_bytes() for path in case.files()}
        return {
            name: data
            for name, data in files.items()
            if not (self.out / name).is_file() or (self.out / name).read_bytes() != data
        }

    def _order(self) -> list[Case]:
        """Lightest first while there is something to download, and otherwise longest first."""
        plans = {case.id: _locked_plans(case) for case in self.cases}
        every = {plan.name: plan for group in plans.values() for plan in group}.values()
        built = [plan for plan in every if plan.was_built()]
        if len(built) < len(every):
            needed = size(download(list(every), built))
            unbuilt = counted(len(every) - len(built), "environment")
            self._say(f"{unbuilt} to build: up to {needed} to download")
            return sorted(self.cases, key=lambda case: download(plans[case.id]))
        return sorted(self.cases, key=lambda case: -_last_time(case))

    def _run_case(self, case: Case) -> None:
        self._say(f"{case.id}: started")
        started = time.monotonic()
        name, execution = None, Execution({})
        try:
            lockfile.check_system()
            execution, status, reason = self._judge(case)
            notebook = ipynb.publishable(execution.notebook, case.path.name)
            name = self._folder.write(f"{case.id}.ipynb", ipynb.dumps(notebook) + "\n").name
            for companion, data in self._companions(case).items():
                self._folder.write(companion, data)
            if status == REPRODUCED:
                cache.write(_timing(case), f"{time.monotonic() - started:.1f}")
                if self.store:
                    _store(case, notebook)
        except BugbookError as error:
            status, reason = error.status, str(error)
        except OSError as error:
            status, reason = "error", str(error)
        if self._pool.closing and status != REPRODUCED:
            status, reason = "error", "interrupted"
        versions = execution.versions()
        result = Result(
            case.id,
            status,
            notebook=name,
            seconds=round(time.monotonic() - started, 1),
            reason=redact(reason),
            version=versions.get(case.broken.library),
            versions=versions,
            remarks=list(map(redact, execution.remarks())),
            turns=execution.turns(),
        )
        with self._lock:
            self._results[case.id] = result
            self._progress.pop(case.id, None)
            self._report()
        self._say(f"{case.id}: {status} in {result.seconds} s")

    def _judge(self, case: Case) -> tuple[Execution, str, str]:
        """Run the case. Returns what happened, its status and the reason for that."""
        orders = Orders(case.broken, tuple(self.changes), self.take_turns)
        execution = self._execute(case, self._notebooks[case.id], self._parameters[case.id], orders)
        if self.changes:
            ending = executions.ending_of_probe(
                execution, lambda p: self._execute(case, p, {}, orders)
            )
        else:
            ending = executions.ending_of(execution)
        is_conclusive = ending.status in (REPRODUCED, NotReproduced.status)
        if is_conclusive and (ignored := executions.ignored(execution, orders)):
            return execution, "error", ignored
        return execution, ending.status, ending.reason

    def _execute(self, case: Case, notebook: Json, given: Json, orders: Orders) -> Execution:
        from bugbook.run.host import execute

        env = {
            "BUGBOOK_HOME": str(cache.root().parent),  # The kernel runs in another folder.
            "BUGBOOK_NOTEBOOK": str(case.path),
        }
        workers = min(self._pool.size, len(self.cases))
        if workers > 1:
            share = str(max(1, hardware.cpu_count() // workers))
            env |= {name: os.environ.get(name, share) for name in CORE_LIMITS}

        def progress(done: int, total: int) -> None:
            self._progress[case.id] = f"{case.id} {done}/{total}"
            self._say("")

        return execute(notebook, given, case.path.parent, env, orders, progress)

    def _report(self) -> None:
        for name, text in results.reports(self._finished()).items():
            self._folder.write(name, text)

    def _finished(self) -> list[Result]:
        return [self._results[case.id] for case in self.cases if case.id in self._results]

    def _say(self, line: str) -> None:
        """A line of progress and, on a terminal, the cells done in each running case."""
        text = line and line + "\n"
        if sys.stderr.isatty():
            text = f"\r\x1b[K{text}{'  '.join(list(self._progress.values()))[:79]}"
        print(text, end="", file=sys.stderr, flush=True)


def _locked_plans(case: Case) -> list[Plan]:
    folder = case.path.parent
    with suppress(Unsupported):  # The notebook will say so itself.
        return [
            Plan(p, "cpu", folder) for p in case.environments.values() if lockfile.find(p, folder)
        ]
    return []


def _timing(case: Case) -> Path:
    return cache.root() / "timings" / cache.digest(str(case.path))


def _last_time(case: Case) -> float:
    return float(_timing(case).read_text()) if _timing(case).exists() else float("inf")


def _store(case: Case, executed: Json) -> None:
    if ipynb.load(case.path) != case.notebook:
        raise BugbookError(f"{case.path.name} was edited during the run, so nothing was stored")
    cells = [
        cell | {key: ran[key] for key in ("outputs", "execution_count") if key in cell}
        for cell, ran in zip(case.notebook["cells"], executed["cells"], strict=True)
    ]
    ipynb.save(case.notebook | {"cells": cells}, case.path)
