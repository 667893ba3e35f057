"""The one definition of "the same failure".

A failure is known by its class, by where it was raised, and by its words, in that order. The one
to compare with may have been seen in a run, or written by hand as `Name: part of the message`.
"""

import re
import signal
from collections import Counter
from enum import Enum
from pathlib import PurePath

from bugbook.kernel.failures import EXIT, HANG, Failure

# These can strike anywhere, and their words say nothing more.
KNOWN_BY_NAME = {HANG, "RecursionError", "MemoryError", *signal.Signals.__members__}
# What differs from one machine or run to the next.
INCIDENTAL = [
    (re.compile(pattern), standin)
    for pattern, standin in [
        (r"""(['"(])(?:/|[A-Za-z]:\\)[^'"()\n]*(?=['")])""", r"\1<path>"),
        (
            r"""(?<![^\s'"(\[=,])(?=\S*[A-Za-z])[^\s'"(\[=,/\\]*(?:[/\\][^\s'":,()/\\]+){2,}""",
            "<path>",
        ),
        (r"(?<![\w./-])[\w./-]+\.(?:py[xi]?|cc?|cpp|cuh?|h|hpp|rs|mlir|so)\b", "<path>"),
        (r"(<\w+>)(?:[:(]\d+\)?)+", r"\1"),
        (r"(?i)\b(line|pid|process|thread)[ :=]+\d+", r"\1 N"),
        (r"\b0x[0-9a-fA-F]{5,}\b", "0x"),
        (r"\btmp[a-z0-9_]{8}\b", "<path>"),
        (r"\b\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d[.\d]*", "<time>"),
    ]
]
VERSION = re.compile(r"\b[vV]?\d+\.\d+\.\d+[\w.+]*")
QUOTED_NAME = re.compile(r"""(?<!\w)['"`]([A-Za-z_][\w.]*)['"`]""")
# A `raise` that writes its own message, as opposed to one that passes on a tool's or a caller's.
OWN_WORDS = re.compile(r"""raise [\w.]+\((f?['"].*|msg\).*|message\).*)?$""")
CLOSE = 0.7  # The share of its words that a reworded line keeps.


class Likeness(Enum):
    SAME = "same"
    REWORDED = "raised at the same place, in other words"  # Counts as the same.
    DOUBTFUL = "the same class from the same line of the test"  # Does not.
    OTHER = "other"


def is_expected(failure: Failure, written: str) -> bool:
    """Whether this is the failure written as `Name` or `Name: part of the message`.

    As in an `except` clause, the name of a class also covers its subclasses.
    """
    name, _, part = written.partition(":")
    text = f"{failure.message}\n{failure.stderr}"
    return name.strip() in (failure.name, *failure.bases) and (
        part.strip() in text
        or " ".join(normalised(part).split()) in " ".join(normalised(text).split())
    )


def likeness(known: Failure, other: Failure) -> Likeness:
    if known.name != other.name:
        return Likeness.OTHER
    if known.name in KNOWN_BY_NAME:
        return Likeness.SAME
    same_line = known.own_line == other.own_line
    same_place = same_line and _origin(known) == _origin(other)
    if known.name == "AssertionError" and known.frames:
        # A check is known by where it stands, whichever wrong values it reports.
        return Likeness.SAME if same_place else Likeness.OTHER
    if known.name == "SystemExit":
        # An IntEnum prints as its name on some Pythons, so only two numbers can be compared.
        codes = {failure.message for failure in (known, other) if failure.message.isdigit()}
        return Likeness.SAME if same_line and len(codes) < 2 else Likeness.OTHER
    mine, theirs = (VERSION.sub("<version>", normalised(f.gist)) for f in (known, other))
    # As a bag of words, since a message may list a set.
    if _words(mine) == _words(theirs) and (mine or same_line):
        return Likeness.SAME
    if not same_line or _names_conflict(mine, theirs):
        return Likeness.OTHER
    if same_place and known.frames and known.name != EXIT:
        if _close(mine, theirs):
            return Likeness.SAME
        if all(OWN_WORDS.match(failure.frames[-1].line) for failure in (known, other)):
            return Likeness.REWORDED
    return Likeness.DOUBTFUL


def same_words(one: Failure, other: Failure) -> bool:
    """Whether they are the same failure, wherever in the test each was raised."""
    return one.name == other.name and (
        likeness(one, other) == Likeness.SAME or normalised(one.gist) == normalised(other.gist)
    )


def is_fatal(failure: Failure) -> bool:
    """Whether it ends the process."""
    return failure.name in (HANG, EXIT, *signal.Signals.__members__)


def normalised(message: str) -> str:
    message = re.sub(r"(\S{500})\S+", r"\1", message)  # Keeps the patterns linear on a blob.
    for pattern, standin in INCIDENTAL:
        message = pattern.sub(standin, message)
    return message.strip()


def _origin(failure: Failure) -> str:
    """The function that raised. Libraries move files about, so only a module's name counts."""
    if not failure.frames:
        return ""
    last = failure.frames[-1]
    return PurePath(last.path).name if last.function == "<module>" else last.function


def _words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text))


def _names_conflict(one: str, other: str) -> bool:
    """Such as "no attribute 'tril'" and "no attribute 'triu'"."""
    mine, theirs = (set(QUOTED_NAME.findall(text)) for text in (one, other))
    return bool(mine - theirs and theirs - mine)


def _close(one: str, other: str) -> bool:
    """Whether each line of the shorter message is nearly in the longer one, numbers aside.

    Line by line, since a tool's one telling line can stand among many that never change.
    """
    short, long = sorted(
        (
            [_words(re.sub(r"\d", "", line)) for line in text.splitlines()[:50]]
            for text in (one, other)
        ),
        key=len,
    )
    return bool(short) and all(
        any((line & match).total() >= CLOSE * max(line.total(), match.total()) for match in long)
        for line in short
        if line
    )
