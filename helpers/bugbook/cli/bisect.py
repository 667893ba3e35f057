"""Find where a bug began and ended."""

from argparse import ArgumentParser, Namespace

from bugbook.cli import shared, trials


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("target", nargs="?", metavar="REPRO", help=trials.REPRO)
    parser.add_argument("pin", nargs="?", metavar="PKG==BAD", help="a release on which it fails")
    parser.add_argument("--good", metavar="V", help="a release on which it behaves")
    parser.add_argument("--from", dest="since", metavar="V", help="the oldest release to consider")
    parser.add_argument("--to", dest="until", metavar="V", help="the newest release to consider")
    shared.flag(parser, "--all", "run every release in the range")
    shared.flag(parser, "--markdown", "print a report to paste into an issue")
    trials.arguments(parser)


def main(args: Namespace) -> int:
    from bugbook.diagnose.bisect import search
    from bugbook.diagnose.releases import Span
    from bugbook.trials import reproducers

    target, pin = (None, args.target) if args.run and not args.pin else (args.target, args.pin)
    test = reproducers.read(target, args.run, args.arguments)
    span = Span(args.since, args.until, (), args.all, args.good)
    with trials.showing_an_interrupted_report(args):
        report = search(test, pin, span, trials.options(args), shared.progress)
    shared.show(args, report.as_json(), report.markdown() if args.markdown else report.text())
    return int(report.status != "found")
