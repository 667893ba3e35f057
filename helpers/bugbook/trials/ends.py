"""Turn OLD and NEW into recipes."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

from bugbook.envs.index import Release
from bugbook.envs.pins import applies, name_of, split_marker, version_of
from bugbook.envs.requirements import Wanted, pin_of, replaced
from bugbook.system.errors import BugbookError, Uninstallable
from bugbook.trials.inputs import Inputs
from bugbook.trials.recipes import Recipe, full_version
from bugbook.trials.resolver import Resolver

PYTHONS_TRIED = 5
HOSTED = "google-colab"  # Colab's and Kaggle's images have it.


def recipe(inputs: Inputs, side: Wanted, like: Recipe | None = None) -> Recipe:
    """On the Python of `like`, where the side allows it."""
    if side.day and not inputs.requirements:
        raise BugbookError(
            f"nothing says what to install as of {side.name}. Give the packages with --with, "
            "or in the notebook's %pip install lines"
        )
    minors = inputs.resolver.pythons(side.day, side.python, like.minor if like else "")
    if not minors and not side.interpreter:
        raise BugbookError(f"{side.name} needs Python {side.python}, which the test does not allow")
    named = [other for other in inputs.sides if other.names_an_index]
    errors = []
    borrows = named and not side.names_an_index and not side.origins
    for way in [_beside(side, named[0]), side] if borrows else [side]:
        resolver = inputs.resolver.for_side(way, bool(named))
        way = replace(way, requirements=resolver.available(way.requirements))
        if HOSTED in (*side.absent, *map(name_of, side.requirements)) and not side.interpreter:
            way, minors = _without_system_packages(inputs, resolver, way, minors)
            resolver = inputs.resolver.for_side(way, bool(named))
        # Wheels show which Python a side was for. If none has them all, its owner built some.
        tries = [(m, False) for m in minors[:PYTHONS_TRIED]] + [(m, True) for m in minors[:1]]
        for minor, source in [("", True)] if side.interpreter else tries:
            try:
                interpreter = side.interpreter or resolver.interpreter(minor)
                found = _resolved(inputs, resolver, way, interpreter, source)
            except Uninstallable as error:
                errors.append(error)
                continue
            if borrows and way.names_an_index:
                resolver.note(f"{side.name} names no index, so it uses those of {named[0].name}.")
            return inputs.resolver.remember(found, way)
    raise BugbookError(f"{side.name} cannot be installed: {errors[0]}")


def _beside(side: Wanted, other: Wanted) -> Wanted:
    """A freeze or a date does not say that a package is private, but the other side may."""
    origins = {name_of(pin): url for pin, url in other.origins.items() if url}
    return replace(side, indexes=other.indexes.as_extras(), origins=origins)


def _resolved(
    inputs: Inputs, resolver: Resolver, side: Wanted, interpreter: Path, source: bool
) -> Recipe:
    def here(items: Sequence[str]) -> list[str]:
        parts = map(split_marker, items)
        return [bare for bare, marker in parts if applies(marker, full_version(interpreter))]

    own = [item for item in here(side.requirements) if name_of(item) not in inputs.local_names]
    pins = list(filter(version_of, own))
    named = set(map(name_of, own))
    more = [
        x for x in replaced(here(inputs.requirements), own) if "[" in x or name_of(x) not in named
    ]
    more = [item for item in more if item not in own]

    def resolve(day: datetime | None) -> Recipe:
        return resolver.resolve(
            [*own, *more],
            interpreter,
            day,
            prefer=side.locked,
            options=["--no-deps"] if side.locked and not more else [],
            overrides=pins,  # The pins stand even where they break each other's requirements.
            source=source,
        )

    found = resolve(side.day)
    pinned = {name_of(item) for item in (*pins, *side.locked)} | {
        *map(name_of, filter(version_of, side.constraints))
    }
    if pins and any(version_of(found.lines[name]) for name in found.lines.keys() - pinned):
        # What the pins leave open is taken as it was when the newest of them came out.
        days = [r.uploaded for r in _releases(resolver, pins) if r and r.uploaded]
        with suppress(Uninstallable):  # A wheel for this Python can be younger than its release.
            found = resolve(max(days) + timedelta(1)) if days else found
    for pin in pins:
        if "+" in (got := found.versions.get(name_of(pin), "")) and "+" not in pin:
            resolver.note(
                f"In {side.name}: {pin_of(pin)} selects the build {got}, as it does in pip."
            )
    return found


def _without_system_packages(
    inputs: Inputs, resolver: Resolver, side: Wanted, minors: Sequence[str]
) -> tuple[Wanted, list[str]]:
    """A hosted image also lists packages of its operating system, which no index has a wheel of."""
    pins = list(filter(version_of, side.requirements))
    releases = dict(zip(pins, _releases(resolver, pins), strict=True))
    needed = set(map(name_of, inputs.requirements))

    def lacking(minor: str) -> list[str]:
        none = (pin for pin, r in releases.items() if not r or not r.usable(minor, resolver.source))
        return [pin for pin in none if name_of(pin) not in needed]

    minor = min(minors[:PYTHONS_TRIED], key=lambda minor: len(lacking(minor)))
    if left_out := lacking(minor):
        resolver.note(
            f"In {side.name}: these have no wheel on the index and are left out, unless --with "
            f"names them: {', '.join(left_out)}."
        )
    kept = [item for item in side.requirements if item not in left_out]
    return replace(side, requirements=kept, absent=[*side.absent, *map(name_of, left_out)]), [minor]


def _releases(resolver: Resolver, pins: Sequence[str]) -> list[Release | None]:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(resolver.release, pins))
