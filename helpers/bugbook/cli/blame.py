"""Find the upgrades that broke a test, and constraints that avoid them."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from bugbook.cli import shared, trials

STACK = "a requirements file, uv.lock, pylock.toml, an interpreter, or a date"


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help=f"what worked: {STACK}")
    parser.add_argument("new", metavar="NEW", help="what fails: the same kinds, or `today`")
    parser.add_argument("target", nargs="?", metavar="REPRO", help=trials.REPRO)
    written = "write the proven requirements here, and the notebook as it ran with them"
    parser.add_argument("--out", type=Path, metavar="DIR", help=written)
    trials.arguments(parser)


def main(args: Namespace) -> int:
    from bugbook.diagnose.blame import search
    from bugbook.trials import reproducers

    test = reproducers.read(args.target, args.run, args.arguments)
    with trials.showing_an_interrupted_report(args):
        report = search(args.old, args.new, test, trials.options(args), shared.progress, args.out)
    shared.show(args, report.as_json(), report.text())
    return int(report.status != "found")
