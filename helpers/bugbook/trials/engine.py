"""The trial engine: prepares, schedules, runs and records trials. A search only chooses recipes.

with Engine(test, Settings()) as engine:
    recipe = engine.resolver.of_its_day(["numpy==2.2.2", *engine.requirements])
    outcome = engine.run(recipe)
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bugbook.envs import lockfile
from bugbook.system import cache
from bugbook.system.errors import Uninstallable
from bugbook.system.processes import Pool
from bugbook.trials.attempts import Outcome, inventory_for
from bugbook.trials.inputs import Inputs
from bugbook.trials.journal import Journal
from bugbook.trials.recipes import Recipe
from bugbook.trials.reproducers import Reproducer
from bugbook.trials.scheduler import Scheduler
from bugbook.trials.workers import Worker

DEFAULT_TIMEOUT = 60.0
HELPERS = 8  # Threads that resolve recipes or wait for trials, and need little CPU.
SET_BY_THE_SHELL = ("_", "OLDPWD", "SHLVL", "COLUMNS", "LINES")


@dataclass(frozen=True)
class Settings:
    """The options that all searches share. Each is named after its flag in `cli/trials.py`."""

    companions: Sequence[str] = ()  # Requirements, `-r FILE`, and folders of local projects.
    python: str | None = None
    match: str | None = None
    timeout: float | None = None
    source: bool = False
    share: Sequence[str] = ()
    jobs: int | None = None


class Engine:
    def __init__(
        self,
        test: Reproducer,
        settings: Settings,
        say: Callable[[str], object] = print,
        sides: Sequence[str] = (),
    ) -> None:
        lockfile.check_system()
        self.test, self.settings, self.say = test, settings, say
        self.inputs = Inputs(test, settings.companions, settings.python, settings.source, sides)
        self.projects = self.inputs.projects
        self.inventory = inventory_for(test, [p.folder for p in self.projects], settings.share)
        self.seeking_a_hang = False  # Set by whoever learns that this is the failure.
        new_worker = partial(Worker, test, self.inventory, self.projects)
        self._scheduler, self._helpers = Scheduler(new_worker, settings.jobs), Pool(HELPERS)
        self._futures: dict[tuple[Recipe, int], Future[Outcome]] = {}
        self._passes: list[float] = []  # Seconds that each took.
        self._lock = threading.Lock()
        variables = sorted(item for item in os.environ.items() if item[0] not in SET_BY_THE_SHELL)
        shared = [(path, path.stat().st_mtime_ns) for path in self.inventory.shared]
        state = (test.steps, test.start, self.inventory.files, shared, self.projects, variables)
        self._journal = Journal(*state, settings.timeout)

    def __enter__(self) -> "Engine":
        try:
            with self._scheduler.worker(None) as worker:
                self.inputs.prepare(worker.workplace)
            self.requirements, self.resolver = self.inputs.requirements, self.inputs.resolver
            self.local_names = self.inputs.local_names
        except BaseException:
            self.__exit__(None)
            raise
        if self._journal.outcomes:
            self.say(f"Resuming, with {len(self._journal.outcomes)} trials already made")
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self._helpers:  # They may be waiting for trials, so those end first.
            self._scheduler.stop()
        self._scheduler.close()
        if not error:
            self._journal.discard()

    @property
    def jobs(self) -> int:
        return self._scheduler.pool.size

    @property
    def has_idle_worker(self) -> bool:
        with self._lock:
            return sum(not future.done() for future in self._futures.values()) < self.jobs

    def start(self, recipe: Recipe, repeat: int = 0) -> Future[Outcome]:
        """Begin a trial, unless it is begun. Each `repeat` of a recipe is a run of its own."""
        with self._lock:
            if (recipe, repeat) not in self._futures:
                self._futures[recipe, repeat] = self._scheduler.submit(
                    recipe, partial(self._run, recipe, repeat)
                )
            return self._futures[recipe, repeat]

    def run(self, recipe: Recipe, repeat: int = 0) -> Outcome:
        return self.start(recipe, repeat).result()

    def meanwhile(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Call a function that mostly waits, for the index or for trials, beside the search."""
        return self._helpers.submit(function, *arguments)

    def forget(self) -> None:
        """Have the next search start afresh, since the user must mend something first."""
        self._journal.discard()

    @contextmanager
    def installed(self, recipe: Recipe) -> Iterator[Path]:
        """The site-packages folder of an environment that holds `recipe`, to read from."""
        with self._scheduler.worker(recipe) as worker:
            worker.install(recipe)
            yield worker.environment.packages

    def _run(self, recipe: Recipe, repeat: int, worker: Worker) -> Outcome:
        key = cache.digest(recipe, repeat)
        outcome = self._journal.outcomes.get(key)
        if not outcome:
            try:
                outcome = worker.run(recipe, self._timeout)
            except Uninstallable as error:
                outcome = Outcome(obstacle=f"will not install: {error}")
            if (
                self._scheduler.pool.closing
            ):  # We killed this trial while shutting down; do not record it.
                raise KeyboardInterrupt
            self._journal.add(key, outcome)
        if not outcome.failure and not outcome.obstacle:
            self._passes.append(outcome.seconds)
        return outcome

    def _timeout(self) -> float:
        if given := self.settings.timeout or self.test.steps[-1].timeout:
            return given
        if self.seeking_a_hang and self._passes:  # No need now to wait each one out in full.
            return max(10, round(10 * min(self._passes)))
        return max(DEFAULT_TIMEOUT, round(5 * max(self._passes, default=0)))
