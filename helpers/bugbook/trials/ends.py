"""Turn OLD and NEW into recipes."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

from bugbook.envs.index import Release
from bugbook.envs.pins import applies, name_of, split_marker, version_of
from bugbook.envs.requirements import Wanted, replaced
from bugbook.system.errors import BugbookError, Uninstallable
from bugbook.system.wording import option
from bugbook.trials.inputs import Inputs
from bugbook.trials.recipes import Recipe, full_version
from bugbook.trials.resolver import OWN_PYTHON, Resolver

PYTHONS_TRIED = 5
HOSTED = "google-colab"  # Colab's and Kaggle's images have it.


def recipe(inputs: Inputs, side: Wanted, like: Recipe | None = None) -> Recipe:
    """A date is on the Python that runs bugbook, if that existed then. A file follows `like`."""
    if side.day and not inputs.requirements and inputs.unknown_needs:
        raise BugbookError(
            f"nothing says what to install as of {side.name}. {inputs.unknown_needs}. "
            f"Give the packages with {option('--with')}, or in the notebook's %pip install lines"
        )
    preferred = like.minor if like and not side.day else ""
    minors = inputs.resolver.pythons(side.day, side.python, preferred)
    if side.day and side.day > datetime.now():  # Even if it is so new that wheels are missing.
        minors.sort(key=lambda minor: minor != OWN_PYTHON)
    if not minors and not side.interpreter:
        raise BugbookError(f"{side.name} needs Python {side.python}, which the test does not allow")
    named = [other for other in inputs.sides if other.names_an_index]
    try:
        if named and not side.names_an_index and not side.origins:
            return _beside(inputs, side, named[0], minors)
        return _on_a_python(inputs, side, minors)
    except Uninstallable as error:
        raise BugbookError(f"{side.name} cannot be installed: {error}") from None


def _beside(inputs: Inputs, side: Wanted, other: Wanted, minors: Sequence[str]) -> Recipe:
    """A freeze or a date does not say that a package is private, but the other side may."""
    origins = {name_of(pin): url for pin, url in other.origins.items() if url}
    borrowing = replace(side, indexes=other.indexes.as_extras(), origins=origins)
    inputs.resolver.note(f"{side.name} names no index, so those of {other.name} are asked first.")
    with suppress(Uninstallable):
        return _on_a_python(inputs, borrowing, minors)
    # Those indexes lack some pinned version. The others keep the index that has them.
    releases = _releases(inputs.resolver.for_side(borrowing), side.requirements)
    lacking = {name_of(pin): "" for pin, release in releases.items() if not release}
    if lacking:
        inputs.resolver.note(f"In {side.name}: {', '.join(lacking)} came from the default index.")
    return _on_a_python(inputs, replace(borrowing, origins=origins | lacking), minors)


def _on_a_python(inputs: Inputs, side: Wanted, minors: Sequence[str]) -> Recipe:
    resolver = inputs.resolver.for_side(side)
    side = replace(side, requirements=resolver.available(side.requirements))
    if HOSTED in (*side.absent, *map(name_of, side.requirements)) and not side.interpreter:
        side, minors = _without_system_packages(inputs, resolver, side, minors)
        resolver = inputs.resolver.for_side(side)
    errors = []
    # Wheels show which Python a side was for. If none has them all, its owner built some.
    ways = [(minor, False) for minor in minors[:PYTHONS_TRIED]] + [(m, True) for m in minors[:1]]
    for minor, source in [("", True)] if side.interpreter else ways:
        try:
            interpreter = side.interpreter or resolver.interpreter(minor)
            found = _resolved(inputs, resolver, side, interpreter, source)
            return inputs.resolver.remember(found, side)
        except Uninstallable as error:
            errors.append(error)
    raise errors[0]


def _resolved(
    inputs: Inputs, resolver: Resolver, side: Wanted, interpreter: Path, source: bool
) -> Recipe:
    def here(items: Sequence[str]) -> list[str]:
        parts = map(split_marker, items)
        return [bare for bare, marker in parts if applies(marker, full_version(interpreter))]

    own = [item for item in here(side.requirements) if name_of(item) not in inputs.local_names]
    pins = list(filter(version_of, own))
    named = set(map(name_of, own))
    others = here(inputs.requirements)
    more = [
        x for x in replaced(others, own) if x not in own and ("[" in x or name_of(x) not in named)
    ]

    def resolve(day: datetime | None) -> Recipe:
        options = ["--no-deps"] if side.locked and not more else []
        how = ([*own, *more], interpreter, day, side.locked, options)
        with suppress(Uninstallable) if pins else nullcontext():
            return resolver.resolve(*how, source=source)
        # As overrides, the pins stand even where they break each other's requirements.
        return resolver.resolve(*how, overrides=pins, source=source)

    found = resolve(side.day)
    pinned = set(map(name_of, filter(version_of, [*pins, *side.locked, *side.constraints])))
    if pins and any(version_of(found.lines[name]) for name in found.lines.keys() - pinned):
        # What the pins leave open is taken as it was when the newest of them came out.
        days = [r.uploaded for r in _releases(resolver, pins).values() if r and r.uploaded]
        with suppress(Uninstallable):  # A wheel for this Python can be younger than its release.
            found = resolve(max(days) + timedelta(1)) if days else found
    for pin in pins:
        if "+" in (got := found.versions.get(name_of(pin), "")) and "+" not in pin:
            resolver.note(f"In {side.name}: {pin} selects the build {got}, as it does in pip.")
    return found


def _without_system_packages(
    inputs: Inputs, resolver: Resolver, side: Wanted, minors: Sequence[str]
) -> tuple[Wanted, list[str]]:
    """A hosted image also lists packages of its operating system, which no index has a wheel of."""
    releases = _releases(resolver, side.requirements)
    needed = set(map(name_of, inputs.requirements))

    def lacking(minor: str) -> list[str]:
        none = (pin for pin, r in releases.items() if not r or not r.usable(minor, resolver.source))
        return [pin for pin in none if name_of(pin) not in needed]

    minor = min(minors[:PYTHONS_TRIED], key=lambda minor: len(lacking(minor)))
    if left_out := lacking(minor):
        resolver.note(
            f"In {side.name}: these have no wheel on the index and are left out, unless "
            f"{option('--with')} "
            f"names them: {', '.join(left_out)}."
        )
    kept = [item for item in side.requirements if item not in left_out]
    return replace(side, requirements=kept, absent=[*side.absent, *map(name_of, left_out)]), [minor]


def _releases(resolver: Resolver, requirements: Sequence[str]) -> dict[str, Release | None]:
    """The release that each pin among them names."""
    pins = list(filter(version_of, requirements))
    with ThreadPoolExecutor(8) as pool:
        return dict(zip(pins, pool.map(resolver.release, pins), strict=True))
