"""Start `blame`, from a notebook or the command line."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bugbook.diagnose import wording
from bugbook.diagnose.reports.culprits import Blame
from bugbook.diagnose.upgrade import search
from bugbook.system.secrets import redact
from bugbook.trials import ends, reproducers
from bugbook.trials.engine import Engine, Settings
from bugbook.trials.reproducers import Reproducer


def blame(
    old: str | Path,
    new: str | Path,
    target: str | Path | None = None,
    *,
    run: str | None = None,
    arguments: Sequence[str] = (),
    say: Callable[[str], object] = print,
    **options: Any,
) -> Blame:
    """Find the upgrade that broke a test, its exact release, and a constraint that avoids it.

        bugbook.blame("old.txt", "new.txt", "tests/test_load.py")
        bugbook.blame("2024-06-01", "today", "analysis.ipynb")

    `old` and `new` are each a requirements file, a lock, an interpreter or a date. The options are
    those of `bugbook.bisect`.
    """
    with wording.errors_for_python():
        test = reproducers.read(str(target) if target else None, run, arguments)
        settings = Settings(**options)
        return between(str(old), str(new), test, settings, say)


def between(
    old: str, new: str, test: Reproducer, settings: Settings, say: Callable[[str], object]
) -> Blame:
    with Engine(test, settings, say, (old, new)) as engine:
        before, after = engine.inputs.sides
        good = ends.recipe(engine.inputs, before)
        engine.start(good)
        report = search(engine, good, ends.recipe(engine.inputs, after, good), (old, new))
    report.pins = list(map(redact, report.pins))
    return report
