"""Search for the fewest changes that, grafted into one release, make it behave as the other."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from bugbook.diagnose.grafts.suspects import Suspects
from bugbook.diagnose.subsets import Changes, Subsets
from bugbook.system.text import listed, one_line
from bugbook.trials.evidence import Evidence
from bugbook.trials.recipes import Recipe
from bugbook.trials.verdicts import GOOD, SKIP

MOST_REMEDIES = 10  # Changes added to one graft because it fails in a new way.
MOST_SINGLES = 6  # Changes tried alone, where they cannot all be grafted together.
MOST_GRAFTS = 50  # After so many, no graft is grown or halved: the changes are too entangled.
MOST_CHANGES = 15  # In a graft that is then taken as the answer, though it might be smaller.


class _Entangled(Exception):
    pass


class Grafting:
    """`wanted` is the donor's verdict. A graft has the dependencies and Python of its host."""

    def __init__(self, evidence: Evidence, suspects: Suspects, wanted: str) -> None:
        self._evidence, self.suspects, self.wanted = evidence, suspects, wanted
        self.subsets = Subsets(suspects.forces, self._flip, evidence.engine.jobs)
        self.cleared: Changes = frozenset()  # Grafted all together, these changed nothing.
        self._outcomes: dict[Changes, str] = {}

    async def proof(self) -> list[str]:
        """The changes that flip the outcome, without those that they force. Empty if none do."""
        while (found := await self._search()) and not self._evidence.doubts:
            passing = self._recipe(found) if self.wanted == GOOD else self.suspects.host.recipe
            names = listed(self.suspects.changes[key].name for key in found)
            self._evidence.engine.say(f"Likely, but unconfirmed: the change is in {names}")
            if (await self._evidence.confirm(passing)).outcome == GOOD:
                return [] if self._evidence.doubts else found
            if self.wanted != GOOD:
                break
            self._outcomes.clear()  # A pass was luck. From now on each one is repeated.
        return []

    async def _search(self) -> list[str]:
        suspects = self.suspects
        likely = [key for key in suspects.odds if key in suspects.ran | suspects.used]
        if likely and self.wanted == GOOD:  # The likeliest is most often right, and needs repeats.
            self._evidence.fill(self._evidence.engine.jobs, self._recipe(likely[:1]))
        if likely and (found := await self._grown(likely[0])):
            return found
        for group in filter(None, (suspects.ran, set(likely), set(suspects.odds))):
            outcome = await self._outcome(group)
            if outcome == self.wanted:
                odds = {key: odds for key, odds in suspects.odds.items() if key in group}
                with suppress(_Entangled):
                    return sorted(await self.subsets.smallest(odds), key=list(odds).index)
                return self._best_so_far() or await self._one_by_one(likely)
            if outcome != SKIP:
                self.cleared = self.subsets.closed(group)
            elif found := await self._one_by_one(
                likely
            ):  # Halving would be misled by such failures.
                return found
        return []

    def _best_so_far(self) -> list[str]:
        """The smallest graft that has flipped the outcome, if it is small enough to explain it."""
        whole = min((keys for keys, got in self._outcomes.items() if got == self.wanted), key=len)
        found: list[str] = []
        for key in self.suspects.odds:
            if key in whole and key not in self.subsets.closed(found):
                found.append(key)
        return found if len(found) <= MOST_CHANGES else []

    async def _one_by_one(self, likely: list[str]) -> list[str]:
        singles = [key for key in likely[1:] if key not in self.cleared][:MOST_SINGLES]
        for at, key in enumerate(singles):
            for ahead in singles[at : at + self._evidence.engine.jobs]:
                self._evidence.engine.start(self._recipe([ahead]))
            if found := await self._grown(key):
                return found
        return []

    async def _grown(self, first: str) -> list[str]:
        """One change, with those that it turns out to need, if that flips the outcome."""
        keys = [first]
        while await self._outcome(keys) == SKIP and len(keys) <= MOST_REMEDIES:
            if len(self._outcomes) > MOST_GRAFTS:
                break
            failure = (await self._evidence.engine.run(self._recipe(keys))).failure
            if not (remedy := failure and self.suspects.remedy(failure, self.subsets.closed(keys))):
                break
            keys.append(remedy)
        if await self._outcome(keys) != self.wanted:
            return []
        for key in keys[:-1]:  # Without the last, it has failed already.
            fewer = [other for other in keys if other != key]
            keys = fewer if await self._outcome(fewer) == self.wanted else keys
        return keys

    async def _flip(self, sets: Sequence[Changes]) -> list[bool]:
        if len(self._outcomes) > MOST_GRAFTS:
            raise _Entangled
        return [got == self.wanted for got in await asyncio.gather(*map(self._outcome, sets))]

    def _recipe(self, keys: Iterable[str]) -> Recipe:
        files = self.suspects.files(self.subsets.closed(keys))
        return replace(self.suspects.host.recipe, edits=tuple(files.items()))

    async def _outcome(self, keys: Collection[str]) -> str:
        if (whole := self.subsets.closed(keys)) not in self._outcomes:
            verdict = await self._evidence.steady_verdict(self._recipe(whole))
            self._outcomes[whole] = verdict.outcome
            names = [self.suspects.changes[key].name for key in self.suspects.odds if key in keys]
            more = f" and {len(whole) - len(names[:2])} more" * (len(whole) > len(names[:2]))
            self._evidence.engine.say(
                f"{self.suspects.host.version} with {', '.join(names[:2])}{more} from "
                f"{self.suspects.donor.version}: {verdict.outcome}  {one_line(verdict.detail, 110)}"
            )
        return self._outcomes[whole]
