"""Start `blame`, from a notebook or the command line."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bugbook.diagnose.blamer import Blamer
from bugbook.diagnose.presenting import presented
from bugbook.diagnose.reports.culprits import Blame
from bugbook.diagnose.revived import Revived
from bugbook.system.secrets import redact
from bugbook.trials import by_hand, reproducers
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
    out: str | Path | None = None,
    say: Callable[[str], object] = print,
    **options: Any,
) -> Blame:
    """Find each upgrade that broke a test, its exact release, and constraints that avoid them.

        bugbook.blame("old.txt", "new.txt", "tests/test_load.py")
        bugbook.blame("2024-06-01", "today", "analysis.ipynb", out="revived")

    `old` and `new` are each a requirements file, a lock, an interpreter or a date. `out` is a
    folder for the proven requirements and the executed notebook. The other options are those of
    `bugbook.bisect`.
    """
    test = reproducers.read(str(target) if target else None, run, arguments)
    how = (test, Options(**options), say, Path(out) if out else None)
    report: Blame = presented(lambda: search(str(old), str(new), *how), say)
    return report


def search(
    old: str,
    new: str,
    test: Reproducer,
    options: Options,
    say: Callable[[str], object],
    out: Path | None = None,
) -> Blame:
    revived = Revived(out, test) if out else None
    with Engine(test, options, say, (old, new)) as engine:
        blamer = Blamer(engine, old, new, outputs=bool(out))
        ran = engine.conduct(blamer.run(), blamer.report)
    report, held = blamer.report(), blamer.held
    report.notes += engine.notes
    report.pins = list(map(redact, report.pins))
    fatal = blamer.parts.whole.skip if blamer.parts.whole and test.kind == "pytest" else ()
    command = [
        *(revived.command(test) if revived else test.command),
        *(f"--deselect={x}" for x in fatal),
    ]
    if revived and held and ran:
        revived.write(held, ran.parts)
        say(f"Wrote {out}")
        packages = ["--with-requirements", str(revived.requirements)]
        report.command = by_hand.with_uv(engine, held, packages, command)
    elif revived:
        say(f"No constraints were proven, so nothing was written to {out}")
    elif held and held.python != report.pythons[1]:
        report.command = by_hand.with_uv(engine, held, [f"--with={x}" for x in held.pins], command)
    return report
