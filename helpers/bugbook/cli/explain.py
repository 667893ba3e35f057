"""Find the function whose change fixed or broke a test."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from bugbook.cli import shared, trials


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("target", nargs="?", metavar="REPRO", help=trials.REPRO)
    parser.add_argument(
        "pins", nargs="*", metavar="PKG==V", help="two releases, in any order; a case needs none"
    )
    parser.add_argument("--patch", type=Path, metavar="FILE", help="write the proven change here")
    trials.arguments(parser)


def main(args: Namespace) -> int:
    from bugbook.diagnose.explain import search
    from bugbook.trials import reproducers

    words = list(filter(None, [args.target, *args.pins]))
    target = None if args.run and len(words) < 3 else next(iter(words), None)
    test = reproducers.read(target, args.run, args.arguments)
    found = search(test, words[bool(target) :], trials.options(args), shared.progress, args.patch)
    shared.show(args, found.as_json(), found.text())
    return 0
