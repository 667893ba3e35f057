"""The arguments of the commands that run a test many times."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields

from bugbook.cli import shared
from bugbook.system.errors import SearchInterrupted
from bugbook.trials.options import Options

REPRO = "a script, a notebook, a pytest file or id, or a case; its own arguments go last, after --"


def arguments(parser: ArgumentParser, portable: bool = False) -> None:
    """With `portable`, the help leaves out the options that tie a test to this machine."""

    def local(summary: str) -> str:
        return SUPPRESS if portable else summary

    parser.add_argument("--run", metavar="COMMAND", help=local("a command line to use as the test"))
    parser.add_argument(
        "--with",
        dest="companions",
        action="append",
        default=[],
        metavar="REQ",
        help="another package, `-r FILE` or a project's folder; {v} is the release under test",
    )
    parser.add_argument("--python", metavar="X.Y", help="use only this Python: a version or a path")
    parser.add_argument("--match", metavar="REGEX", help="the error or warning that is the bug")
    parser.add_argument("--timeout", type=shared.seconds, metavar="S", help="when a run is a hang")
    parser.add_argument(
        "--share",
        action="append",
        default=[],
        metavar="PATH",
        help=local("let the test read and write this real file or folder, in place of a copy"),
    )
    building = local("build releases that have no wheel")
    parser.add_argument("--allow-source", dest="source", action="store_true", help=building)
    parser.add_argument("--device", default="auto", metavar="D", help="auto, cpu, cuda or tpu")
    shared.jobs(parser)
    shared.json(parser)


@contextmanager
def showing_an_interrupted_report(args: Namespace) -> Iterator[None]:
    try:
        yield
    except SearchInterrupted as stop:
        shared.show(args, stop.report.as_json(), stop.report.text())
        raise


def options(args: Namespace) -> Options:
    return Options(**{option.name: getattr(args, option.name) for option in fields(Options)})
