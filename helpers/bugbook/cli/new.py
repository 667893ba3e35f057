"""Start a case of your own, from a failing test or from an example."""

from argparse import ArgumentParser, Namespace

from bugbook.cli import shared, trials
from bugbook.system.errors import BugbookError


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID")
    parser.add_argument("pin", nargs="?", metavar="PKG==BAD", help="a release on which REPRO fails")
    parser.add_argument(
        "--from",
        dest="target",
        metavar="REPRO",
        help="a script, a notebook, or a pytest file or id",
    )
    parser.add_argument("--good", metavar="V", help="a release on which it behaves")
    parser.add_argument("--since", metavar="V", help="the oldest release to consider")
    parser.add_argument("--until", metavar="V", help="the newest release to consider")
    shared.out(parser, ".")
    trials.arguments(parser, portable=True)


def main(args: Namespace) -> int:
    import shlex

    from bugbook.diagnose.releases import Span
    from bugbook.publish import scaffold
    from bugbook.trials import reproducers

    if args.run or args.share or args.source:
        raise BugbookError(
            "a case must run anywhere, so it cannot use --run, --share or --allow-source"
        )
    test = reproducers.read(args.target, None, args.arguments) if args.target else None
    span = Span(args.since, args.until, good=args.good)
    options = trials.options(args)
    path = scaffold.write(args.id, args.out, test, args.pin, span, options, shared.progress)
    if test:
        done, verbs = "which runs. Write the parts marked To write", ["run --store", "check"]
    else:
        done, verbs = "a working example to edit", ["lock", "run", "sweep"]
    steps = [f"  bugbook {verb} {shlex.quote(str(path))}" for verb in verbs]
    shared.show(args, {"path": str(path)}, "\n".join([f"Wrote {path}, {done}. Next:", *steps]))
    return 0
