"""Say whether an outcome shows the bug. What the bug looks like is learned from a bad run."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from bugbook.kernel.failures import EXIT, HANG, Failure
from bugbook.kernel.sameness import Likeness, likeness
from bugbook.system import wording
from bugbook.system.errors import BugbookError, NotTheBug
from bugbook.system.secrets import redact
from bugbook.system.text import one_line
from bugbook.system.wording import option
from bugbook.trials import places, printed
from bugbook.trials.drift import Drift
from bugbook.trials.outcomes import Outcome
from bugbook.trials.reproducers import Reproducer
from bugbook.trials.verdicts import BAD, GOOD, SKIP, Verdict

MISTAKES = ("SyntaxError", "IndentationError", "TabError", "NameError")
# What a broken set-up gives as often as a bug does.
SUSPECT = re.compile(
    rf"File.*Error|.*DirectoryError|(OS|Permission|Import|ModuleNotFound|Connection|CalledProcess)Error|SystemExit|{EXIT}|{HANG}"
)


class Judge:
    """With `has_passed`, the test is known to be sound, and may have several causes to find."""

    def __init__(
        self, test: Reproducer, match: str | None = None, has_passed: bool = False
    ) -> None:
        try:
            self._match = re.compile(match) if match else None
        except re.error as error:
            raise BugbookError(
                f"{option('--match')} is not a regular expression: {error}"
            ) from None
        self._test, self._has_passed = test, has_passed
        self.failure: Failure | None = None  # The bug, if it is one that fails.
        self.earlier_forms: list[Failure] = []  # How older releases fail in the same place.
        self._printed_too: Failure | None = None  # Often a worker's, and the real cause.
        self._drift: Drift | None = None
        self._in_background = False  # Whether it ends only a thread or a child process.
        self._in_output = True  # Whether --match looks beyond the failure.

    def __call__(self, outcome: Outcome) -> Verdict:
        failure = outcome.failure or (
            printed.uncaught(outcome.err) if self._in_background else None
        )
        summary = shown(failure).summary() if failure else ""
        if outcome.obstacle:
            return Verdict(SKIP, one_line(redact(outcome.obstacle) + (summary and f": {summary}")))
        if self._match and self._in_output and (line := self._printed_match(outcome)):
            return Verdict(BAD, f"prints {one_line(redact(line))}")
        if not failure:
            difference = self._drift.difference(outcome.out) if self._drift else ""
            return (
                Verdict(BAD, one_line(redact(difference)))
                if difference
                else Verdict(GOOD, "passes")
            )
        alike = self._likeness(failure, outcome.device)
        if alike in (Likeness.SAME, Likeness.REWORDED):
            return Verdict(BAD, summary, alike)
        is_open = self._has_passed and not self._match
        if is_open and self.failure and places.is_past(self._test, self.failure, failure):
            return Verdict(GOOD, f"gets past that line, and then fails: {summary}")
        return Verdict(SKIP, f"other failure: {summary}", alike)

    def learn(self, outcome: Outcome, label: str) -> bool:
        """Take this run for the bug. False if it shows none; refuses one that is not about it."""
        failure = outcome.failure
        if outcome.obstacle:
            raise NotTheBug(f"{label} cannot be tested: {self(outcome).detail}")
        if failure and outcome.lacks:
            raise NotTheBug(
                f"the test needs {outcome.lacks}, which is not in its private copy of your files. "
                f"{option('--share', outcome.lacks)} lets it read and write the real one"
            )
        is_trusted = self._match or self._test.expects or self._has_passed
        if failure and not is_trusted and (fault := _fault(outcome)):
            raise NotTheBug(fault)
        if failure:
            self.failure, self._printed_too = failure, printed.traceback(outcome.err + outcome.out)
        if self(outcome).outcome == SKIP:
            raise NotTheBug(f"{label} does not fail in the expected way: {self(outcome).detail}")
        if failure and self._match and self._match.search(_text(failure)):
            self._in_output = False  # A release that only prints the same words has no bug.
        elif self._match:
            self.failure = None
        return self(outcome).outcome == BAD

    def learn_uncaught(self, outcome: Outcome) -> bool:
        """Take an error that ended a thread or a child process for the bug, if there is one."""
        if not self._test.expects and (failure := printed.uncaught(outcome.err)):
            self.failure, self._in_background = failure, True
        return self._in_background

    def learn_drift(
        self, good: Sequence[Outcome], bad: Sequence[Outcome], versions: Collection[tuple[str, str]]
    ) -> bool:
        """Take what `bad` prints, unlike `good`, for the bug. False if they print the same."""
        drift = Drift([run.out for run in good], [run.out for run in bad], versions)
        self._drift = drift if drift.places else None
        return bool(self._drift)

    @property
    def traceback(self) -> str:
        """The bug, as it is shown."""
        if not self.failure:
            return ""
        before = self._printed_too
        lines = [shown(self.failure).report()]
        if before and before.name != self.failure.name:
            lines.append(f"Printed before that: {shown(before).summary()}")
        return "\n".join(lines)

    @property
    def may_be_the_set_up(self) -> bool:
        """Whether the failure says too little to be believed until some recipe has passed."""
        failure = self.failure
        if not failure or self._match or self._test.expects or failure.name == "AssertionError":
            return False
        in_own_code = bool(failure.frames) and all(frame.own for frame in failure.frames)
        # Such as a pytest that is too old for its Python, and never comes to a test.
        in_the_runner = self._test.kind == "pytest" and not any(f.own for f in failure.frames)
        return in_own_code or in_the_runner or bool(SUSPECT.fullmatch(failure.name))

    def _likeness(self, failure: Failure, device: str) -> Likeness:
        if any(likeness(form, failure) == Likeness.SAME for form in self.earlier_forms):
            same = True
        elif self._match:
            same = bool(self._match.search(_text(failure)))
        elif self._test.expects:
            same = self._test.expects.expects(failure, device)
        else:
            return likeness(self.failure, failure) if self.failure else Likeness.OTHER
        return Likeness.SAME if same else Likeness.OTHER

    def _printed_match(self, outcome: Outcome) -> str:
        assert self._match
        if outcome.failure and self._match.search(_text(outcome.failure)):
            return ""
        text = f"{outcome.err}\n{outcome.out}"
        if self._test.file:  # Any warning names the test's file, which may hold the very word.
            text = text.replace(self._test.file.name, "test.py")
        found = self._match.search(text := shown_paths(text))
        return text[text.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0] if found else ""


def shown(failure: Failure) -> Failure:
    """Without secrets, and without the user's folders."""
    return failure.masked(shown_text)


def shown_text(text: str) -> str:
    return redact(shown_paths(text))


def shown_paths(text: str) -> str:
    for folder, short in ((os.getcwd(), ""), (str(Path.home()), "~/")):
        text = text.replace(folder + "/", short) if len(folder) > 1 else text
    return text


def _text(failure: Failure) -> str:
    return f"{failure}\n{failure.report()}\n{failure.stderr}"


def _fault(outcome: Outcome) -> str:
    """What is wrong with the test itself, where the failure leaves no doubt."""
    assert outcome.failure
    failure = shown(outcome.failure)
    in_own_code = not failure.frames or failure.frames[-1].own
    if in_own_code and (missing := re.fullmatch(r"No module named '(\w+)'", failure.message)):
        return f"the test imports {missing[1]}; add its package with {option('--with')}"
    if all(frame.own for frame in failure.frames) and failure.name in MISTAKES:
        return f"the test itself is at fault: {failure.summary()}"
    if failure.name == "UsageError" and "magic function" in failure.message:
        return f"the notebook uses a magic that trials do not have: {failure.summary()}"
    if usage := re.search(
        r"the following arguments are required.*|Missing (argument|option).*", outcome.err
    ):
        where = "last, after --" if wording.on_command_line else "in arguments=[...]"
        return f"the test says: {usage[0]}. Give its arguments {where}"
    if failure.name == EXIT and re.search(r"status 12[67]\b", failure.message):
        advice = f"add its package with {option('--with')}"
        return f"the command cannot be run; {advice}. {failure.summary()}"
    return ""
