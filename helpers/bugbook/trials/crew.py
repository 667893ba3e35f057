"""Give each trial a worker: the idle one that has the least to install."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from bugbook.trials.recipes import Recipe
from bugbook.trials.workers import Worker


class _Turn(NamedTuple):
    recipe: Recipe
    is_repeat: bool
    alone: bool
    worker: "asyncio.Future[Worker]"


class Crew:
    """All of this runs on the search's one thread. Only the workers' own work is done on others."""

    def __init__(self, size: int, new_worker: Callable[[], Worker]) -> None:
        self.size, self._new_worker = size, new_worker
        self.workers: list[Worker] = []  # All that were ever made.
        self._idle: list[Worker] = []
        self._free = size
        self._waiting: list[_Turn] = []
        self._dismissed = 0  # So many of the first `workers` are not to be used again.

    def add(self) -> Worker:
        self.workers.append(self._new_worker())
        self._idle.append(self.workers[-1])
        return self.workers[-1]

    def dismiss_all(self) -> None:
        self._idle, self._dismissed = [], len(self.workers)

    def is_dismissed(self, worker: Worker) -> bool:
        return worker in self.workers[: self._dismissed] or not worker.workplace.is_whole

    @asynccontextmanager
    async def worker(
        self, recipe: Recipe, is_repeat: bool = False, alone: bool = False
    ) -> AsyncIterator[Worker]:
        """With `alone`, no other trial runs meanwhile."""
        turn = _Turn(recipe, is_repeat, alone, asyncio.get_running_loop().create_future())
        self._waiting.append(turn)
        self._hand_out()
        worker = await turn.worker
        yield worker  # An error ends the whole search.
        self._idle += [] if self.is_dismissed(worker) else [worker]
        self._free += self.size if alone else 1
        self._hand_out()

    def _hand_out(self) -> None:
        while self._waiting and self._free:
            # A new recipe goes before a repeat, since the next round depends on it.
            turn = min(self._waiting, key=lambda t: (not t.alone, t.is_repeat, self._cost(t)))
            if turn.alone and self._free < self.size:
                return
            worker = min(self._idle or [self.add()], key=lambda w: w.missing(turn.recipe))
            self._waiting.remove(turn)
            self._idle.remove(worker)
            self._free -= self.size if turn.alone else 1
            turn.worker.set_result(worker)

    def _cost(self, turn: _Turn) -> bool:
        return all(worker.missing(turn.recipe) for worker in self._idle)
