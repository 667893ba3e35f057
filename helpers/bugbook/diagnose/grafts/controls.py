"""Find out whether the Python code makes the difference at all, before any part of it is blamed.

Half of a harmless refactoring is not harmless. It can trip the test's assertion, or happen to make
up for a wrong data file. So the controls exchange all the code at once, and never a part.
"""

import asyncio
from dataclasses import replace
from enum import Enum, auto

from bugbook.diagnose.grafts.contents import Contents, texts
from bugbook.system.text import one_line
from bugbook.trials.evidence import Evidence
from bugbook.trials.recipes import Recipe
from bugbook.trials.verdicts import BAD, GOOD, SKIP


class Role(Enum):
    """What the package's Python code has to do with the difference."""

    CAUSE = auto()
    NONE = auto()
    PART = auto()  # It is needed, and so is something else.
    UNKNOWN = auto()  # Neither release's code runs in the other release.


class Controls:
    def __init__(self, evidence: Evidence, package: str, bad: Contents, good: Contents) -> None:
        self._evidence, self._package, self._bad, self._good = evidence, package, bad, good
        self.bad_code, self.good_code = good.with_code_of(bad), bad.with_code_of(good)
        # The data files that the test opens, and that differ.
        self.data = [
            f for f in sorted({*bad.ran, *good.ran}) if bad.data.get(f) != good.data.get(f)
        ]
        self._outcomes: dict[Recipe, str] = {}

    def start(self) -> None:
        """Begin those that are likely to be needed. One that fails also repeats the failure."""
        self._evidence.engine.start(self.bad_code)
        if self.data or self._bad.compiled != self._good.compiled:
            self._evidence.engine.start(self.good_code)

    async def role(self) -> Role:
        stays = await self._with_bad_code()
        if stays == BAD and not self.data:
            return Role.CAUSE
        cured = await self._with_good_code()
        if cured == GOOD or (stays, cured) == (BAD, SKIP):
            return Role.CAUSE
        if stays == cured == BAD:
            return Role.PART
        if stays == GOOD or cured == BAD or await self._is_cured_by_the_rest():
            return Role.NONE
        return Role.UNKNOWN

    async def needs_the_good_release(self) -> bool:
        """Whether the two versions of the code can only be compared in the good release."""
        return await self._with_bad_code() == BAD and await self._with_good_code() == SKIP

    async def _with_bad_code(self) -> str:
        what = f"all the Python code of {self._bad.version}"
        return await self._outcome(self.bad_code, self._good, what)

    async def _with_good_code(self) -> str:
        what = f"all the Python code of {self._good.version}"
        return await self._outcome(self.good_code, self._bad, what)

    async def _is_cured_by_the_rest(self) -> bool:
        """Whether the bad release passes with the good one's dependencies, or with its data."""
        bad, good, engine = self._bad, self._good, self._evidence.engine
        mixed = good.recipe.taking([self._package], bad.recipe)
        trials = {"dependencies": mixed}
        if self.data:
            data = await engine.read_installed(good.recipe, lambda top: texts(top, self.data))
            trials["data files"] = replace(bad.recipe, edits=tuple(data.items()))
        return GOOD in await asyncio.gather(
            *(self._outcome(r, bad, f"the {what} of {good.version}") for what, r in trials.items())
        )

    async def _outcome(self, recipe: Recipe, host: Contents, what: str) -> str:
        if recipe not in self._outcomes:
            self._outcomes[recipe], detail, _ = await self._evidence.confirm(recipe)
            self._evidence.engine.say(
                f"{host.version} with {what}: {self._outcomes[recipe]}  {one_line(detail, 110)}"
            )
        return self._outcomes[recipe]
