"""Start `blame`, from a notebook or the command line."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bugbook.diagnose import wording
from bugbook.diagnose.blamer import Blamer
from bugbook.diagnose.reports.culprits import Blame
from bugbook.system.secrets import redact
from bugbook.trials import reproducers
from bugbook.trials.engine import Engine
from bugbook.trials.options import Options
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
        return search(str(old), str(new), test, Options(**options), say)


def search(
    old: str, new: str, test: Reproducer, options: Options, say: Callable[[str], object]
) -> Blame:
    with Engine(test, options, say, (old, new)) as engine:
        report = engine.conduct(Blamer(engine, old, new).run())
    report.notes += engine.notes
    report.pins = list(map(redact, report.pins))
    return report
