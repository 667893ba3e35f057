"""Find the release of a culprit in which the failure began."""

from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

from packaging.version import Version

from bugbook.diagnose import halving
from bugbook.diagnose.mixtures import Mixtures
from bugbook.envs.pins import version_of
from bugbook.system.errors import Uninstallable
from bugbook.trials.evidence import Evidence
from bugbook.trials.recipes import Recipe
from bugbook.trials.verdicts import BAD, GOOD, SKIP


class Boundary(NamedTuple):
    last_good: str | None
    first_bad: str | None
    undecided: Sequence[str] = ()  # Releases between the two that could not be judged.


def boundary(
    evidence: Evidence, mixtures: Mixtures, name: str, failing: frozenset[str]
) -> Boundary:
    """`failing` is the smallest set of changes that fails, and `name` is one of them."""
    engine = evidence.engine
    side = _between(evidence, name, mixtures)
    if len(side) <= 2:
        return Boundary(mixtures.good.versions.get(name), mixtures.bad.versions.get(name))
    around = [
        mixtures.recipe(changes) for changes in (failing, mixtures.subsets.without(name, failing))
    ]

    def probe(version: str) -> str:
        recipe = next(
            filter(None, (with_release(evidence, mixtures, r, name, version) for r in around)), None
        )
        outcome = evidence.steady_verdict(recipe).outcome if recipe else SKIP
        engine.say(f"{name} {version}: {outcome}")
        return outcome

    seen = {0: BAD, len(side) - 1: GOOD}
    while points := halving.next_probes(seen, len(side) - 1, engine.jobs):
        outcomes: list[Future[str]] = [engine.meanwhile(probe, side[at]) for at in points]
        seen |= {at: outcome.result() for at, outcome in zip(points, outcomes, strict=True)}
    bad, good = halving.boundary(seen)
    assert good
    return Boundary(side[good], side[bad], side[bad + 1 : good][::-1])


def with_release(
    evidence: Evidence, mixtures: Mixtures, recipe: Recipe, name: str, version: str
) -> Recipe | None:
    """`recipe` with that release and what it requires, if the other packages allow it."""
    wheels = [] if evidence.engine.settings.source else [f"--only-binary={name}"]
    with suppress(Uninstallable):
        own = evidence.engine.resolver.resolve(
            [f"{name}=={version}"],
            recipe.interpreter,
            prefer=recipe.pins,
            options=wheels,
            source=True,
        )
        changed = recipe.taking(own.lines, own)
        return changed if mixtures.respects(changed) else None
    return None


def _between(evidence: Evidence, name: str, mixtures: Mixtures) -> list[str]:
    """From the failing release to the passing one, which may be the newer."""
    ends = [version_of(side.lines.get(name, "")) for side in (mixtures.bad, mixtures.good)]
    if not all(ends):
        return []
    low, high = sorted(map(Version, ends))
    releases = evidence.engine.resolver.releases(name)
    inner = [str(r.version) for r in releases if r.regular and low < r.version < high]
    return [ends[0], *(inner[::-1] if Version(ends[0]) == high else inner), ends[1]]
