"""Give each trial a workplace, and the worker that has the least to install for it."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from bugbook.trials.recipes import Recipe
from bugbook.trials.workers import Worker
from bugbook.trials.workplace import Workplace

SPARE_WORKERS = 2  # Beyond one for each job, to keep recipes that will be run again.


class _Turn(NamedTuple):
    recipe: Recipe
    is_repeat: bool
    alone: bool
    place: "asyncio.Future[tuple[Worker, Workplace]]"


class Crew:
    """All of this runs on the search's one thread. Only the workers' own work is done on others."""

    def __init__(self, size: int, new_worker: Callable[[], Worker]) -> None:
        self.size, self._new_worker = size, new_worker
        self.workers: list[Worker] = []  # All that were ever made.
        self.at_work: dict[Worker, Recipe | None] = {}  # With the recipe that each was last given.
        self._users = Counter[Worker | Workplace]()
        self._free = size
        self._waiting: list[_Turn] = []

    def add(self) -> Worker:
        self.workers.append(worker := self._new_worker())
        self.at_work[worker] = None
        return worker

    @asynccontextmanager
    async def place(
        self, recipe: Recipe, is_repeat: bool = False, alone: bool = False
    ) -> AsyncIterator[tuple[Worker, Workplace]]:
        """With `alone`, no other trial runs meanwhile."""
        turn = _Turn(recipe, is_repeat, alone, asyncio.get_running_loop().create_future())
        self._waiting.append(turn)
        self._hand_out()
        worker, workplace = await turn.place
        try:
            yield worker, workplace
        except asyncio.CancelledError:  # The search has ended.
            self._waiting.clear()
            raise
        finally:
            if not workplace.is_whole:
                self.at_work.pop(worker, None)
            self._users.subtract([worker, workplace])
            self._free += self.size if alone else 1
            self._hand_out()

    def _hand_out(self) -> None:
        while self._waiting and self._free:
            # A new recipe goes before a repeat, since the next round depends on it.
            ready = set(self.at_work.values())
            turn = min(
                self._waiting, key=lambda t: (not t.alone, t.is_repeat, t.recipe not in ready)
            )
            if turn.alone and self._free < self.size:
                return
            self._waiting.remove(turn)
            if not turn.place.cancelled():
                worker = self._worker_for(turn.recipe)
                workplace = self._workplace_for(worker)
                self.at_work[worker] = turn.recipe
                self._users.update([worker, workplace])
                self._free -= self.size if turn.alone else 1
                turn.place.set_result((worker, workplace))

    def _worker_for(self, recipe: Recipe) -> Worker:
        def missing(worker: Worker) -> int:
            held = self.at_work[worker]
            kept = held.pins if held and held.interpreter == recipe.interpreter else ()
            return len(set(recipe.pins).difference(kept)) + (held != recipe)

        usable = [w for w in self.at_work if not self._users[w] or (w.is_shared and not missing(w))]
        best = min(usable, key=lambda w: (missing(w), self.at_work[w] is not None), default=None)
        if not best:
            return self.add()
        # To change most of an environment costs as much as to make another.
        is_far = self.at_work[best] and missing(best) > len(recipe.pins) // 2 + 1
        has_room = best.is_shared and len(self.at_work) < self.size + SPARE_WORKERS
        return self.add() if is_far and has_room else best

    def _workplace_for(self, worker: Worker) -> Workplace:
        places = [other.workplace for other in self.at_work] if worker.is_shared else []
        free = (place for place in [*places, worker.workplace] if not self._users[place])
        return next(free, None) or self.add().workplace
