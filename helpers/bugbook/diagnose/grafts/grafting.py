"""Search for the fewest changes that, grafted into code that fails, make it pass."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import combinations

from bugbook.diagnose.grafts.suspects import Suspects
from bugbook.diagnose.subsets import Changes, Subsets
from bugbook.system.text import listed, one_line
from bugbook.trials.evidence import Evidence
from bugbook.trials.recipes import Recipe
from bugbook.trials.verdicts import BAD, GOOD, SKIP

MOST_REMEDIES = 10  # Changes added to one graft because it fails in a new way.
MOST_SINGLES = 100  # Changes tried alone.
MOST_GROWN = 7  # The likeliest of those, to which others are added.
MOST_COMBINED = 4  # Of a graft with so few changes, every part is tried.
MOST_GRAFTS = 50  # After so many, no graft is grown or halved: the changes are too entangled.
MOST_CHANGES = 15  # In a graft that is then taken as the answer, though it might be smaller.


class _Entangled(Exception):
    pass


class Grafting:
    """Only a pass counts, since any broken graft can fail. `base` holds the host's code."""

    def __init__(self, evidence: Evidence, suspects: Suspects, base: Recipe) -> None:
        self._evidence, self.suspects, self._base = evidence, suspects, base
        self.subsets = Subsets(suspects.forces, self._cure, evidence.engine.jobs)
        self._outcomes: dict[Changes, str] = {}

    async def proof(self) -> list[str]:
        """The changes that cure the failure, without those that they force. Empty if none do."""
        while (found := await self._search()) and not self._evidence.doubts:
            names = listed(self.suspects.changes[key].name for key in found)
            self._evidence.engine.say(f"Likely, but unconfirmed: the change is in {names}")
            if (await self._evidence.confirm(self._recipe(found))).outcome == GOOD:
                return [] if self._evidence.doubts else found
            self._outcomes.clear()  # A pass was luck. From now on each one is repeated.
        return []

    async def is_undone(self, keys: list[str]) -> bool:
        """Whether the bug is back once the rest of the code that ran in those files is grafted."""
        changes = self.suspects.changes
        files = {changes[key].file for key in keys}
        beside = [key for key in self.suspects.ran if changes[key].file in files]
        return await self.outcome({*keys, *beside}) == BAD

    async def has_cleared_the_code(self) -> bool:
        """After a search in vain: whether each change was tried, and all that ran at once."""
        suspects = self.suspects
        is_whole = len(suspects.likely) <= MOST_SINGLES and not suspects.has_moved_code
        is_whole &= GOOD not in self._outcomes.values()
        return is_whole and await self.outcome(suspects.ran) == BAD

    async def _search(self) -> list[str]:
        likely = self.suspects.likely
        if likely:  # The likeliest is most often right, and needs repeats.
            self._evidence.fill(self._evidence.engine.jobs, self._recipe(likely[:1]))
        return (
            await self._one_by_one(likely[:1])
            or await self._one_by_one(self.suspects.in_traceback)
            or await self._halved()
            or await self._one_by_one(likely[:MOST_SINGLES])
        )

    async def _halved(self) -> list[str]:
        """Graft many changes at once. If that cures the failure, find those that are needed."""
        suspects = self.suspects
        for group in filter(None, (suspects.ran, set(suspects.likely), set(suspects.ranked))):
            if (outcome := await self.outcome(group)) == GOOD:
                odds = {key: 1 / n for n, key in enumerate(suspects.ranked, 1) if key in group}
                try:
                    found = await self.subsets.smallest(odds)
                except _Entangled:
                    found = self._best_so_far()
                return await self._trimmed(sorted(found, key=suspects.ranked.index))
            # Halving would be misled by such failures.
            if outcome == SKIP and (found := await self._one_by_one(suspects.likely[:MOST_GROWN])):
                return found
        return []

    async def _trimmed(self, keys: list[str]) -> list[str]:
        """Halving keeps both halves of a refactoring, since neither works without the other."""
        for size in range(1, len(keys)) if len(keys) <= MOST_COMBINED else [1]:
            parts = list(combinations(keys, size))
            outcomes = await asyncio.gather(*map(self.outcome, parts))
            if GOOD in outcomes:
                return list(parts[outcomes.index(GOOD)])
        return keys

    def _best_so_far(self) -> list[str]:
        """The smallest graft that has passed, if it is small enough to explain it."""
        whole = min((keys for keys, got in self._outcomes.items() if got == GOOD), key=len)
        found: list[str] = []
        for key in self.suspects.ranked:
            if key in whole and key not in self.subsets.closed(found):
                found.append(key)
        return found if len(found) <= MOST_CHANGES else []

    async def _one_by_one(self, singles: list[str]) -> list[str]:
        """In rounds, with as many at once as there are workers."""
        for at, key in enumerate(singles):
            for ahead in singles[at : at + self._evidence.engine.jobs]:
                self._evidence.engine.start(self._recipe([ahead]))
            if found := await self._grown(key):
                return found
        return []

    async def _grown(self, first: str) -> list[str]:
        """One change, with those that it turns out to need, if that cures the failure."""
        keys = [first]
        while await self.outcome(keys) == SKIP and len(keys) <= MOST_REMEDIES:
            if len(self._outcomes) > MOST_GRAFTS or first not in self.suspects.likely[:MOST_GROWN]:
                break
            failure = (await self._evidence.engine.run(self._recipe(keys))).failure
            if not (remedy := failure and self.suspects.remedy(failure, self.subsets.closed(keys))):
                break
            keys.append(remedy)
        if await self.outcome(keys) != GOOD:
            return []
        for key in keys[:-1]:  # Without the last, it has failed already.
            fewer = [other for other in keys if other != key]
            keys = fewer if await self.outcome(fewer) == GOOD else keys
        return keys

    async def _cure(self, sets: Sequence[Changes]) -> list[bool]:
        if len(self._outcomes) > MOST_GRAFTS:
            raise _Entangled
        return [got == GOOD for got in await asyncio.gather(*map(self.outcome, sets))]

    def _recipe(self, keys: Iterable[str]) -> Recipe:
        files = self.suspects.files(self.subsets.closed(keys))
        return replace(self._base, edits=tuple((dict(self._base.edits) | files).items()))

    async def outcome(self, keys: Collection[str]) -> str:
        if (whole := self.subsets.closed(keys)) not in self._outcomes:
            verdict = await self._evidence.steady_verdict(self._recipe(whole))
            self._outcomes[whole] = verdict.outcome
            names = [self.suspects.changes[k].name for k in self.suspects.ranked if k in keys]
            more = f" and {len(whole) - len(names[:2])} more" * (len(whole) > len(names[:2]))
            self._evidence.engine.say(
                f"{self.suspects.host.version} with {', '.join(names[:2])}{more} from "
                f"{self.suspects.donor.version}: {verdict.outcome}  {one_line(verdict.detail, 110)}"
            )
        return self._outcomes[whole]
