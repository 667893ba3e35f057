"""Run the trials that a search asks for. A search only chooses recipes, and reads their outcomes.

async def search(engine):
    recipe = await engine.call(engine.resolver.of_its_day, ["numpy==2.2.2"])
    return await engine.run(recipe)

with Engine(test, Options()) as engine:
    outcome = engine.conduct(search(engine))
"""

import asyncio
import os
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from bugbook.envs import lockfile
from bugbook.system import cache, hardware, processes
from bugbook.system.errors import BugbookError, SearchInterrupted, Uninstallable
from bugbook.system.hardware import CPU, UNCHOSEN, Device
from bugbook.system.text import listed
from bugbook.system.wording import option
from bugbook.trials import denials
from bugbook.trials.attempts import inventory_for
from bugbook.trials.crew import Crew
from bugbook.trials.inputs import Inputs
from bugbook.trials.journal import Journal
from bugbook.trials.options import Options
from bugbook.trials.originals import Originals
from bugbook.trials.outcomes import Outcome
from bugbook.trials.recipes import Recipe
from bugbook.trials.reproducers import Reproducer
from bugbook.trials.reuse import Package
from bugbook.trials.workers import Worker

T = TypeVar("T")
DEFAULT_TIMEOUT = 60.0
SLOW = 60  # Seconds after which the user is told that a trial is still going.
CALLS = 8  # At once, beside the trials. They mostly wait for the index.
MOST_RETRIES = 20  # Of one trial, each after it was allowed to write to one more place.
SET_BY_THE_SHELL = ("_", "OLDPWD", "SHLVL", "COLUMNS", "LINES")
OUT_OF_MEMORY = ("SIGKILL", "MemoryError")


class Engine:
    def __init__(
        self,
        test: Reproducer,
        options: Options,
        say: Callable[[str], object] = print,
        sides: Sequence[str] = (),
    ) -> None:
        lockfile.check_system()
        self.test, self.options, self.say = test, options, say
        self._offered = hardware.accelerators(options.device)
        usable = [d for d in self._offered if not test.pins or d.kind in test.pins.accelerators]
        self._accelerator = usable[0] if usable else None
        self.jobs = options.jobs or (1 if usable else hardware.usual_jobs())
        self.inputs = Inputs(test, options.companions, options.python, options.source, sides)
        folders = [project.folder for project in self.inputs.projects]
        self.inventory = inventory_for(test, folders, options.share)
        self.seeking_a_hang = False  # Set by whoever learns that this is the failure.
        self.runs: dict[Recipe, list[asyncio.Task[Outcome]]] = defaultdict(list)
        self._linked = processes.can_deny_writes()
        self._crew = Crew(self.jobs, self._new_worker)
        self._pool = processes.Pool(self.jobs + CALLS)
        self._device: asyncio.Task[Device] | None = None
        self._packages: dict[Recipe, Mapping[str, Package]] = {}
        self._passes: list[float] = []  # Seconds that each took.
        self._unwritten: set[str] = set()  # Denied to trials that passed all the same.
        self._originals: Originals | None = None

    def __enter__(self) -> "Engine":
        with ExitStack() as stack:
            if not processes.can_deny_writes():
                self._originals = Originals(self.inventory, self.test.text)
                stack.callback(self._originals.close)
            stack.callback(self._close_workers)
            stack.enter_context(self._pool)
            self.inputs.prepare(self._crew.add().workplace)
            self.resolver, self._journal = self.inputs.resolver, self._open_journal()
            self._stack = stack.pop_all()
        if self._accelerator and not self.options.jobs:
            self.say(
                f"Trials take turns on the {self._accelerator.name}; "
                f"{option('--device', 'cpu')} runs several"
            )
        if self._journal.outcomes:
            self.say(f"Resuming, with {len(self._journal.outcomes)} trials already made")
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if not error:
            self.forget()
        self._stack.close()

    def conduct(self, search: Coroutine[Any, Any, T], so_far: Callable[[], Any] | None = None) -> T:
        """Run a search to its end. It gets a thread, since a notebook's own has an event loop.

        An interrupt raises `SearchInterrupted`, with the report that `so_far` gives.
        """
        interrupted: Future[None] = Future()

        async def until_interrupted() -> T:
            # Trials that are still going at the end are of no interest, nor are their errors.
            asyncio.get_running_loop().set_exception_handler(lambda *_: None)
            task = asyncio.create_task(search)
            asyncio.wrap_future(interrupted).add_done_callback(lambda _: task.cancel())
            return await task

        try:
            with ThreadPoolExecutor(1) as thread:
                try:
                    return thread.submit(asyncio.run, until_interrupted()).result()
                finally:
                    interrupted.set_result(None)
        except KeyboardInterrupt:
            raise SearchInterrupted(so_far() if so_far else None) from None

    def call(
        self, function: Callable[..., T], *arguments: Any, **named: Any
    ) -> "asyncio.Future[T]":
        """Call a function that takes time, such as a resolver's, beside the search."""
        return asyncio.wrap_future(self._pool.submit(function, *arguments, **named))

    def start(self, recipe: Recipe, count: int = 1) -> None:
        """Begin runs of the recipe, until `count` have been begun."""
        runs = self.runs[recipe]
        runs += [asyncio.create_task(self._trial(recipe, n)) for n in range(len(runs), count)]

    async def run(self, recipe: Recipe, repeat: int = 0) -> Outcome:
        self.start(recipe, repeat + 1)
        return await self.runs[recipe][repeat]

    async def read_installed(self, recipe: Recipe, read: Callable[[Path], T]) -> T:
        """Call `read` with the site-packages folder of an environment that holds `recipe`."""
        async with self._crew.place(recipe) as (worker, _):
            await self.call(worker.install, recipe)
            self._packages[recipe] = worker.environment.contents
            return await self.call(read, worker.environment.packages)

    async def packages(self, recipe: Recipe) -> Mapping[str, Package]:
        """What is installed for `recipe`. Its trial need not have ended."""
        if recipe not in self._packages:
            await self.read_installed(recipe, lambda _: None)
        return self._packages[recipe]

    def forget(self) -> None:
        """Have the next search start afresh."""
        self._journal.discard()

    @property
    def notes(self) -> list[str]:
        """What every report must say, whatever it found."""
        notes = list(self.inputs.notes)
        left_out = sorted(self.inventory.left_out, key=lambda path: not self.inventory.holds(path))
        if left_out:
            names = listed(left_out, show=_shown)
            notes.append(
                f"Left out of the test's private copy: {names}. "
                f"If it needs them, use {option('--share')}."
            )
        if self._originals and not self.test.case:
            notes.append(
                "This system cannot deny the writes of native code. The project's files and those "
                "that the test names were checked instead."
            )
        if self._unwritten:
            names = listed(map(_shown, sorted(self._unwritten)))
            notes.append(
                f"The test was not allowed to write to {names}. "
                f"If it must, use {option('--share')}."
            )
        return notes

    def _new_worker(self) -> Worker:
        return Worker(self.test, self.inventory, self.inputs.projects, self._linked)

    def _close_workers(self) -> None:
        with ThreadPoolExecutor() as threads:
            list(threads.map(Worker.close, self._crew.workers))

    def _open_journal(self) -> Journal:
        inventory, test = self.inventory, self.test
        variables = sorted(item for item in os.environ.items() if item[0] not in SET_BY_THE_SHELL)
        given = (test.steps, test.start, replace(self.options, jobs=None), self.inputs.projects)
        in_place = [path for path in inventory.linked if inventory.holds(path)]
        circumstances = (given, sorted(inventory.stamps.items()), variables, self._accelerator)
        return Journal(circumstances, [*in_place, *inventory.shared])

    async def _trial(self, recipe: Recipe, repeat: int) -> Outcome:
        key = cache.digest(recipe, repeat)
        if not (outcome := self._journal.outcomes.get(key)):
            try:
                outcome = await self._allowed_run(recipe, repeat, alone=False)
                failure = outcome.failure if self.jobs > 1 else None
                if failure and (self._accelerator or failure.name in OUT_OF_MEMORY):
                    # Another trial may have held what this one needed.
                    outcome = await self._allowed_run(recipe, repeat, alone=True)
            except Uninstallable as error:
                return Outcome(obstacle=f"will not install: {error}")
            self._journal.add(key, outcome)
        self._packages[recipe.scoped(None)] = outcome.packages
        if outcome.passed:
            self._passes.append(outcome.seconds)
        self._unwritten.update(outcome.denied)
        return outcome

    async def _allowed_run(self, recipe: Recipe, repeat: int, alone: bool) -> Outcome:
        """A run that no denied write has made fail."""
        installed = recipe.scoped(None)
        self._device = self._device or asyncio.create_task(self._choose_device(installed))
        device = await self._device
        for _ in range(MOST_RETRIES):
            async with self._crew.place(installed, repeat > 0, alone) as (worker, workplace):
                running = self.call(
                    worker.run, recipe, workplace, self._timeout, device, self.jobs > 1
                )
                if not (await asyncio.wait([running], timeout=SLOW))[0]:
                    self.say(f"A trial has taken {SLOW} s. Its timeout is {self._timeout():g} s")
                outcome = await running
            if self._originals:
                self._originals.check()
            self._allow(outcome, worker.environment.path, workplace.top)
            # Another trial may have been denied the same, and brought the change first.
            had = (workplace.inventory, worker.environment.linked)
            if not (outcome.denied or outcome.lacks) or had == (self.inventory, self._linked):
                break
        denied = [path.removeprefix(workplace.top) for path in outcome.denied]
        if denied and outcome.failure:
            self.forget()
            raise BugbookError(
                f"the test fails after it was denied a write to {denied[-1]}, which is "
                f"outside its private copy: {outcome.failure.summary()}. Have it write to a "
                f"relative path, or name a real file or folder that it may change with "
                f"{option('--share')}"
            )
        return replace(outcome, denied=denied)

    def _allow(self, outcome: Outcome, environment: Path, top: str) -> None:
        """Give later trials copies of what this one lacked or could not write to, if we can."""
        before = self.inventory, self._linked
        wanted = [path[len(top) :] for path in outcome.denied if path.startswith(f"{top}/")]
        if outcome.lacks and not os.path.isdir(outcome.lacks):
            wanted.append(os.path.abspath(outcome.lacks))
        if denials.UNNAMED in outcome.denied:  # It may be a large file that the test names.
            large = self.inventory.stamps.keys() - self.inventory.files
            wanted += [path for path in large if os.path.basename(path) in self.test.text]
        for path in wanted:
            self.inventory = self.inventory.with_copy_of(path) or self.inventory
        if any(Path(os.path.realpath(p)).is_relative_to(environment) for p in outcome.denied):
            self._linked = False
        if before != (self.inventory, self._linked):
            self._crew.at_work.clear()

    async def _choose_device(self, recipe: Recipe) -> Device:
        requested = self.options.device
        if self.test.pins and self._offered:
            async with self._crew.place(recipe) as (worker, _):
                return await self.call(worker.choose_device, recipe, requested)
        if self.test.pins or requested == "cpu":
            return CPU
        is_named = self._accelerator and (requested != "auto" or self._accelerator.kind == "tpu")
        return self._accelerator if self._accelerator and is_named else UNCHOSEN

    def _timeout(self) -> float:
        if given := self.options.timeout or self.test.steps[-1].timeout:
            return given
        if self.seeking_a_hang and self._passes:  # No need now to wait each one out in full.
            return max(10, round(10 * min(self._passes)))
        return max(DEFAULT_TIMEOUT, round(5 * max(self._passes, default=0)))


def _shown(path: str) -> str:
    near = os.path.relpath(path) if os.path.isabs(path) else path
    return path.replace(f"{Path.home()}/", "~/", 1) if near.startswith("../") else near
