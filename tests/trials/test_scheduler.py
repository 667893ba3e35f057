"""Which worker gets which trial."""

import threading

import pytest

from bugbook.trials.recipes import Recipe
from bugbook.trials.scheduler import Scheduler

A, B = (Recipe("python", (pin,)) for pin in ("toy==1", "toy==2"))


class Worker:
    def __init__(self, install_seconds):
        self.held, self.seconds_a_pin, self.seconds_a_run = None, install_seconds, 1


@pytest.mark.parametrize(
    ("install_seconds", "same_worker"), [(60, True), (2.5, False), (0.1, False)]
)
def test_a_repeat_waits_for_its_worker_only_if_installing_takes_longer(
    install_seconds, same_worker
):
    """With 2.5 it waits at first, and gives up when the first trial does not end."""
    scheduler = Scheduler(lambda: Worker(install_seconds), 2)
    running, may_end = threading.Event(), threading.Event()

    def slow(worker):
        worker.held = A
        running.set()
        assert may_end.wait(60)
        return worker

    first = scheduler.submit(A, slow)
    assert running.wait(60)
    repeat, other = (scheduler.submit(recipe, lambda worker: worker) for recipe in (A, B))
    other.result(60)  # It is not held up by the repeat that waits.
    if not same_worker:
        repeat.result(60)
    may_end.set()
    assert (repeat.result(60) is first.result(60)) == same_worker
    scheduler.stop()
