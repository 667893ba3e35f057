"""Supply what an old release imports without declaring it."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from packaging.version import Version

from bugbook.system.errors import Uninstallable
from bugbook.trials.engine import Engine
from bugbook.trials.recipes import Recipe

NEEDS_SETUPTOOLS = re.compile(r"\b(pkg_resources|setuptools|distutils)\b")


async def supplied(engine: Engine, recipe: Recipe) -> Recipe:
    """The recipe, with setuptools if its first trial shows the need.

    Until Python 3.12 every virtualenv had it, so packages used it without saying.
    """
    failure = (await engine.run(recipe)).failure
    had_it = Version(recipe.minor) < Version("3.12") and "setuptools" not in recipe.lines
    if had_it and failure and NEEDS_SETUPTOOLS.search(failure.message):
        day = datetime.fromisoformat(recipe.as_of[:19]) if recipe.as_of else None
        with suppress(Uninstallable):  # Later releases have no pkg_resources.
            own = await engine.call(
                engine.resolver.resolve, ["setuptools<81"], recipe.interpreter, day
            )
            return replace(recipe.taking(own.lines, own), as_of=recipe.as_of)
    return recipe
