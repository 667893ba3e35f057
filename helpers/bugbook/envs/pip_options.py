"""Split the arguments of `pip install`, or a line of a requirements file, into options."""

import argparse
import functools
import shlex
from collections.abc import Sequence
from typing import Any

from bugbook.system.arguments import Parser
from bugbook.system.errors import BugbookError
from bugbook.system.secrets import redact

# pip's and uv's options. Each is listed under its first spelling.
WITH_A_VALUE = (
    "-r --requirement --requirements",
    "-c --constraint --constraints",
    "-e --editable",
    "--find-links -f",
    "--index-url -i --default-index",
    "--extra-index-url --index",
    "--allow-insecure-host --trusted-host",
    "--index-strategy",
    "--prerelease",
    "--no-binary",
    "--only-binary",
    "--group",
    "--hash",
)
# These change nothing in a new environment. Each ends in = if it takes a value.
HARMLESS = """-q --quiet -v --verbose -U --upgrade --upgrade-strategy= -I --ignore-installed --user
    --force-reinstall --reinstall --no-cache-dir --no-cache --cache-dir= --progress-bar=
    --no-progress --no-color --no-input
    --system --break-system-packages --root-user-action= --require-hashes
    --disable-pip-version-check --no-warn-script-location --no-warn-conflicts --prefer-binary
    --timeout= --default-timeout= --retries= --compile --no-compile --exists-action= --log="""
SWITCHES = ("--no-index", "--pre")
# These are understood, and a note says that they are not applied.
NOT_APPLIED = """--no-deps --no-dependencies --no-build-isolation --use-pep517 --no-use-pep517 -C=
    --config-settings= --global-option= --install-option= -t= --target= --prefix= --root= --src=
    --ignore-requires-python --use-feature= --use-deprecated= --torch-backend= --proxy= --cert=
    --python= --isolated --no-clean --exclude-newer= --resolution= --override= --overrides="""


def words_of(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise BugbookError(f"{redact(line)!r} cannot be read: {error}") from None


def parse(words: Sequence[str]) -> list[tuple[str, str]]:
    """The arguments of `pip install` as options and values. A requirement has no option."""
    if all(word.startswith("--hash=") for word in words):  # Some files have thousands of these.
        return [("--hash", word.removeprefix("--hash=")) for word in words]
    found, others = _parser().parse_known_args(words, argparse.Namespace(given=[]))
    if unknown := [word for word in others if word.startswith("-")]:
        raise BugbookError(f"{redact(unknown[0])} is not an option of pip that can be used here")
    return [*found.given, *(("", word) for word in others)]


class _Record(argparse.Action):
    def __call__(self, _: object, found: Any, value: object, spelling: object = "") -> None:
        if self.const:
            found.given.append((self.const, value or ""))


@functools.cache
def _parser() -> Parser:
    parser = Parser("pip's options cannot be read", add_help=False)
    for spellings in map(str.split, WITH_A_VALUE):
        parser.add_argument(*spellings, action=_Record, const=spellings[0])
    for option in (*SWITCHES, *HARMLESS.split(), *NOT_APPLIED.split()):
        name, count = option.rstrip("="), None if option.endswith("=") else 0
        kept = "" if option in HARMLESS.split() else name
        parser.add_argument(name, action=_Record, const=kept, nargs=count)
    return parser
