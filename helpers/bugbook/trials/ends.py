"""Turn the old stack and the new one into recipes."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from packaging.version import Version

from bugbook.envs.pins import name_of, version_of
from bugbook.system.errors import BugbookError, Uninstallable
from bugbook.trials.inputs import Inputs
from bugbook.trials.recipes import Recipe
from bugbook.trials.stacks import Stack

PYTHONS_TRIED = 5


def recipe(inputs: Inputs, stack: Stack, like: Recipe | None = None) -> Recipe:
    """On the Python of `like`, where the stack allows it."""
    if stack.day and not inputs.requirements:
        raise BugbookError(
            f"nothing says what to install as of {stack.name}. Give the packages with --with, "
            "or in the notebook's %pip install lines"
        )
    minors = inputs.resolver.pythons(stack.day, stack.python, like.minor if like else "")
    if not minors and not stack.interpreter:
        raise BugbookError(
            f"{stack.name} needs Python {stack.python}, which the test does not allow"
        )
    errors = []
    # Wheels show which Python a stack was for. If none has them all, its owner built some.
    ways = [(minor, False) for minor in minors[:PYTHONS_TRIED]] + [(m, True) for m in minors[:1]]
    for minor, source in [("", True)] if stack.interpreter else ways:
        try:
            interpreter = stack.interpreter or inputs.resolver.interpreter(minor)
            return _resolved(inputs, stack, interpreter, source)
        except Uninstallable as error:
            errors.append(error)
    raise BugbookError(f"{stack.name} cannot be installed: {errors[0]}")


def _resolved(inputs: Inputs, stack: Stack, interpreter: Path, source: bool) -> Recipe:
    own = [item for item in stack.requirements if name_of(item) not in inputs.local_names]
    pins = [item for item in own if version_of(item)]
    named = set(map(name_of, own))
    wanted = [*own, *(item for item in inputs.requirements if name_of(item) not in named)]

    def resolve(day: datetime | None) -> Recipe:
        # As overrides, the pins stand even where they break each other's requirements.
        return inputs.resolver.resolve(wanted, interpreter, day, overrides=pins, source=source)

    found = resolve(stack.day)
    if pins and found.lines.keys() - set(map(name_of, pins)):
        # What the pins leave open is taken as it was when the newest of them came out.
        day = _newest_upload(inputs, pins)
        with suppress(Uninstallable):  # A wheel for this Python can be younger than its release.
            found = resolve(day) if day else found
    return found


def _newest_upload(inputs: Inputs, pins: Sequence[str]) -> datetime | None:
    listings = ThreadPoolExecutor(8).map(inputs.resolver.releases, map(name_of, pins))
    days = [
        release.uploaded
        for pin, listing in zip(pins, listings, strict=True)
        for release in listing
        if release.version == Version(version_of(pin)) and release.uploaded
    ]
    return max(days) + timedelta(1) if days else None
