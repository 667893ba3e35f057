"""Supply what an old release imports without declaring it."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from packaging.version import Version

from bugbook.envs.modules import package_of
from bugbook.envs.pins import name_of
from bugbook.system.errors import Uninstallable
from bugbook.trials.engine import Engine
from bugbook.trials.outcomes import Outcome
from bugbook.trials.recipes import Recipe

SETUPTOOLS = "setuptools"
NEEDS_SETUPTOOLS = re.compile(r"\b(pkg_resources|setuptools|distutils)\b")


async def supplied(engine: Engine, recipe: Recipe, allowed: Callable[[str], bool]) -> Recipe:
    """The recipe, with those of the `allowed` packages that its trials fail for want of."""
    while names := sorted(filter(allowed, await lacking(engine, recipe))):
        day = datetime.fromisoformat(recipe.as_of[:19]) if recipe.as_of else None
        # Later releases of setuptools have no pkg_resources.
        wanted = [f"{name}<81" if name == SETUPTOOLS else name for name in names]
        before = recipe
        for item in wanted:
            with suppress(Uninstallable):
                how = ([item], recipe.interpreter, day, recipe.pins)
                own = await engine.call(engine.resolver.resolve, *how)
                more = recipe.taking(own.lines.keys() - recipe.lines.keys(), own)
                recipe = replace(more, as_of=recipe.as_of)
        if recipe == before:
            break
    return recipe


async def direct(engine: Engine, recipe: Recipe, added: Collection[str]) -> set[str]:
    """Those of the added packages that none of the others has brought."""
    packages = await engine.packages(recipe) if added else {}
    return set(added) - {name_of(need) for name in added for need in packages[name].needs}


def note(names: Collection[str]) -> list[str]:
    """For a report."""
    names = sorted({*names} - {SETUPTOOLS})
    return [f"Added where a library imports it without declaring it: {', '.join(names)}."] * bool(
        names
    )


async def lacking(engine: Engine, recipe: Recipe) -> set[str]:
    """The packages of the modules that a library looked for in vain, and that its error names."""
    outcome = await engine.run(recipe)
    found = {await engine.call(package_of, module) for module in _missing(outcome)} - {SETUPTOOLS}
    # Until Python 3.12 every virtualenv had it, so any code used it without saying.
    if Version(recipe.minor) < Version("3.12") and any(
        NEEDS_SETUPTOOLS.search(failure.message) for failure in outcome.failures
    ):
        found.add(SETUPTOOLS)
    return found - {"", *recipe.lines}


def _missing(outcome: Outcome) -> set[str]:
    said = (f.gist for f in outcome.failures if f.frames and not f.frames[-1].own)
    words = set(re.findall(r"\w+", " ".join(said).lower()))
    return {module for module in outcome.not_found if module.lower() in words}
