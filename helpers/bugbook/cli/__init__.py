"""The command line. Each command is a module here, with `arguments` and `main`.

A command imports what it needs inside `main`, so that all of them start quickly.
"""

import argparse
import importlib
import io
import signal
import sys
from collections.abc import Sequence

from bugbook.system import wording
from bugbook.system.arguments import Parser
from bugbook.system.errors import BugbookError

COMMANDS = "list run check bisect blame explain export book new lock sweep envs"
TAKE_A_TEST = ("bisect", "blame", "explain", "new")
WITH_A_VALUE = ("-r", "-e", "-c", "-i", "-f", "--group", "--index-url", "--extra-index-url")


def parsers() -> tuple[Parser, dict[str, Parser]]:
    """The whole program's, and each command's."""
    top = Parser(prog="bugbook", description="Real bugs of the ML stack, reproduced and explained.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS.split():
        module = importlib.import_module(f"bugbook.cli.{name}")
        summary = module.__doc__
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(main=module.main)
        module.arguments(command)
    return top, commands.choices


def parse(words: list[str]) -> argparse.Namespace:
    """Two forms that argparse cannot read: `--with -r FILE`, and a test's arguments after `--`."""
    end = words.index("--") if "--" in words else len(words)
    ours, theirs = words[:end], words[end + 1 :]
    for n in reversed(range(len(ours) - 2)):
        if ours[n] == "--with" and ours[n + 1] in WITH_A_VALUE:
            ours[n : n + 3] = [f"--with={ours[n + 1]} {ours[n + 2]}"]
    top, commands = parsers()
    if not ours or ours[0] not in TAKE_A_TEST:
        return top.parse_args(words)
    args = commands[ours[0]].parse_intermixed_args(ours[1:])
    args.arguments = theirs
    return args


def main(argv: Sequence[str] | None = None) -> int:
    wording.on_command_line = True
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal need not have every character.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = parse(list(sys.argv[1:] if argv is None else argv))
        return int(args.main(args))
    except BrokenPipeError:  # As in `bugbook list | head -1`.
        sys.stdout = None
        return 141
    except (BugbookError, OSError) as error:
        from bugbook.system.secrets import redact
        from bugbook.system.text import one_line

        print(f"bugbook: {one_line(redact(str(error)), 1500)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("bugbook: interrupted", file=sys.stderr)
        return 130
