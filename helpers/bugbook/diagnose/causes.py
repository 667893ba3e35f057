"""Dependencies move with each release's date. Find whose change it was that moved a boundary."""

from collections.abc import Sequence
from typing import NamedTuple

from packaging.version import Version

from bugbook.diagnose.mixtures import mixtures_of, on_one_python, raised
from bugbook.diagnose.releases import Releases
from bugbook.envs.pins import name_of, version_of
from bugbook.system.wording import option
from bugbook.trials.evidence import Evidence
from bugbook.trials.recipes import Recipe


class Cause(NamedTuple):
    package: str | None
    note: str  # Empty where it is simply the package under search.


async def between(evidence: Evidence, releases: Releases, good: Recipe, bad: Recipe) -> Cause:
    """Most often one more trial shows it: the good recipe with only the package changed."""
    package = releases.package
    in_step = [name_of(item.replace("{v}", "1")) for item in releases.requirements if "{v}" in item]
    where = f"Between {good.versions[package]} and {bad.versions[package]}"
    names, moves = await _culprits(evidence, good, bad, in_step)
    if names == [package]:
        return Cause(package, "")
    if package in names:
        return Cause(package, f"{where}, it takes these together to fail: {moves}.")
    if not names and good.minor == bad.minor:
        return Cause(None, f"{where}, other packages changed too, and could not be tested apart.")
    if not names:
        return Cause(
            None,
            f"{good.versions[package]} could be judged only on Python {good.minor}, and "
            f"{bad.versions[package]} ran on {bad.minor}, which may be what differs.",
        )
    first, failing = names[0], bad.versions[package]
    if first not in bad.versions:
        return Cause(first, f"{where}, it is not {package} that makes the difference but {moves}.")
    onward = (
        f"To find its release, bisect {first}=={bad.versions[first]} "
        f"{option('--with', f'{package}=={failing}')}."
    )
    if _is_newer(good, bad, package) and _is_newer(bad, good, first):
        held = f"{package} {good.versions[package]} avoids it by holding back {moves}."
        return Cause(package, f"{held} {onward}")
    return Cause(
        first, f"{where}, it is not {package} that makes the difference but {moves}. {onward}"
    )


async def of_today(evidence: Evidence, label: str, then: Recipe, today: Recipe) -> str:
    names, moves = await _culprits(evidence, then, today)
    if names == ["python"]:
        return (
            f"{label} passes on Python {then.minor} and fails on {today.minor}, so every release "
            f"was tried on that. {option('--python')} chooses another."
        )
    return (
        f"{label} passes with the dependencies of its day and fails with today's"
        + (f", through {moves}" if moves else "")
        + ". So every release was tried with today's. If yours is another failure, pin your "
        f"other packages with {option('--with')}."
    )


def _is_newer(one: Recipe, other: Recipe, name: str) -> bool:
    mine, theirs = (version_of(recipe.lines.get(name, "")) for recipe in (one, other))
    return bool(mine and theirs) and Version(mine) > Version(theirs)


async def _culprits(
    evidence: Evidence, good: Recipe, bad: Recipe, likeliest: Sequence[str] = ()
) -> tuple[list[str], str]:
    """Their names, and words for how they changed. `likeliest` count as one, the first."""
    pair = await on_one_python(evidence, good, bad)
    if not any(pair):
        pair = await raised(evidence, good, bad)
    names = []
    if pair.good and pair.bad:
        mixtures = await mixtures_of(evidence, pair.good, pair.bad, 1, likeliest)
        names = await mixtures.culprits(dict.fromkeys(likeliest[:1], 1000))
    names += ["python"] * pair.python_matters
    passing, failing = (side.versions | {"python": side.python} for side in (good, bad))
    return names, " and ".join(
        f"{name} ({passing.get(name, 'absent')} passes, {failing.get(name, 'absent')} fails)"
        for name in names
    )
