"""Run a bugbook command, and print when each trial, install and request to the index took place.

Usage: timeline.py bisect repro.py numpy==2.2.2. Totals hide what this shows: an idle worker, or two
trials that slow each other down.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

STARTED = time.perf_counter()
spans: list[tuple[float, float, str]] = []


def watch(owner: Any, name: str, label: Callable[..., object]) -> None:
    function = getattr(owner, name)

    def timed(*arguments: Any, **named: Any) -> Any:
        begun, words = time.perf_counter(), f"{name} {label(*arguments)}"
        try:
            return function(*arguments, **named)
        finally:
            spans.append((begun - STARTED, time.perf_counter() - STARTED, words))

    setattr(owner, name, timed)


def main() -> None:
    from bugbook import cli
    from bugbook.envs import installer
    from bugbook.envs.index import Index
    from bugbook.trials import workers

    def moved(worker: workers.Worker, recipe: Any, *_: object) -> str:
        pins = sorted(set(recipe.pins).difference(worker.held.pins if worker.held else ()))
        return f"{worker.environment.path.name[-3:]} {len(pins)} new: {' '.join(pins[-3:])}"

    watch(Index, "releases", lambda _, name, *more: name)
    watch(installer, "resolve", lambda requirements, *_: requirements[:1])
    watch(installer, "uv", lambda *words: " ".join(map(str, words[:2])))
    watch(workers.Worker, "install", moved)
    watch(workers.Worker, "close", lambda _: "")
    watch(workers, "attempt", lambda *given: given[3].top[-3:])
    spans.append((0, time.perf_counter() - STARTED, "imports"))
    cli.main()
    total = time.perf_counter() - STARTED
    for begun, ended, words in sorted(spans):
        bar = " " * round(50 * begun / total) + "█" * max(1, round(50 * (ended - begun) / total))
        if ended - begun > 0.002:
            print(f"{begun:7.3f} {ended - begun:7.3f}  {bar:51} {words[:80]}", file=sys.stderr)
    print(f"{total:7.3f} s in all", file=sys.stderr)


if __name__ == "__main__":
    main()
