"""Refresh the recorded release timelines of cases."""

from argparse import ArgumentParser, Namespace

from bugbook.cases import catalog
from bugbook.cli import shared


def arguments(parser: ArgumentParser) -> None:
    shared.cases(parser)
    shared.jobs(parser)


def main(args: Namespace) -> int:
    from bugbook.diagnose.sweep import sweep

    for case in catalog.select(args.cases):
        for report in sweep(case, shared.progress, args.jobs):
            print(report.text(), end="\n\n")
    return 0
