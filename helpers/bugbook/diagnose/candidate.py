"""A candidate for a case's library: a release, the newest one, a checkout or a git URL."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bugbook.cases.catalog import Case
from bugbook.envs import checkouts
from bugbook.envs.environments import Environment
from bugbook.envs.pins import name_of, version_of
from bugbook.envs.plans import Plan
from bugbook.kernel import devices
from bugbook.system.errors import Uninstallable
from bugbook.trials.verdicts import BAD, GOOD, SKIP


def environments(
    case: Case, given: Sequence[str], newest: bool, device: str
) -> Iterator[Environment]:
    """The case's own with as little changed as can be. Then, for a candidate that has outgrown
    that, one with today's companions on the newest Python that suits it.
    """
    from bugbook.trials.resolver import Resolver

    pins, resolver = case.broken, Resolver()
    changes = list(map(checkouts.absolute, given))
    if newest or pins.library in changes:
        latest = [r.version for r in resolver.releases(pins.library) if r.regular][-1]
        changes.append(f"{pins.requirements[0].partition('==')[0]}=={latest}")
    kind = devices.likely(device, pins.accelerators).kind
    plan, refusal = Plan(pins, kind, case.path.parent), None
    try:
        yield plan.build_with(changes)
    except Uninstallable as error:
        refusal = error
    named = set(map(name_of, changes))
    loosened = [
        name_of(item)
        for item in pins.requirements[1:]
        if "{v}" not in item and name_of(item) not in named
    ]
    python = (
        resolver.newest_python([item for item in changes if version_of(item)]) if refusal else ""
    )
    plan.pins = replace(pins, python=python or pins.python, cuda_only=())
    try:
        yield plan.build_with([*loosened, *changes], afresh=True)
    except Uninstallable:
        if refusal:
            raise refusal from None


def news(case: Case, version: str | None, status: str | None) -> str | None:
    """ "fixed" or "back", if the probe departs from how the case's timeline ends."""
    from packaging.version import Version

    from bugbook.diagnose.timelines import recorded

    names = [name for name, options in case.sweeps.items() if "symptom" not in options]
    report = recorded(names[0], case.path.parent) if names else None
    judged = [probe for probe in report.probes if probe["outcome"] != SKIP] if report else []
    if not judged or not version or Version(version) < Version(judged[-1]["version"]):
        return None
    changes = {(BAD, "unaffected"): "fixed", (GOOD, "affected"): "back"}
    return changes.get((judged[-1]["outcome"], str(status)))
