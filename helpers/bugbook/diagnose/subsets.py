"""Find the fewest changes that bring a failure. Pure logic; `mixtures` runs the trials."""

from bisect import bisect_left
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from itertools import accumulate

Changes = frozenset[str]


class Subsets:
    """`forces` says which changes cannot be made without which others.

    `fail` is asked about several sets at once, so that a round can use `width` workers.
    """

    def __init__(
        self,
        forces: Mapping[str, Iterable[str]],
        fail: Callable[[Sequence[Changes]], Awaitable[Sequence[bool]]],
        width: int = 1,
    ) -> None:
        self._forces, self._fail, self._width = forces, fail, width

    def closed(self, changes: Iterable[str]) -> Changes:
        """With all that they force."""
        found, pending = set(), list(changes)
        while pending:
            if (change := pending.pop()) not in found:
                found.add(change)
                pending += self._forces.get(change, ())
        return frozenset(found)

    def without(self, change: str, changes: Iterable[str]) -> Changes:
        """Those that can be made while `change` is not."""
        return frozenset(other for other in changes if change not in self.closed([other]))

    async def smallest(self, odds: Mapping[str, float], passing: Collection[str] = ()) -> list[str]:
        """Changes that fail, with what they force, and of which none can be spared.

        All of `odds` together fail, and none of them does not. Likelier ones are tried first.
        Those in `passing` are known to pass together.
        """
        rest = sorted(odds, key=lambda change: (change not in passing, -odds[change]))
        needed: list[str] = []
        while not needed or (rest and not (await self._fail([self.closed(needed)]))[0]):
            count = await self._fewest_that_fail(needed, rest, odds, 0 if needed else len(passing))
            needed.append(rest[count - 1])
            rest = rest[: count - 1]
        # The fault may lie in a change that one of these only forced.
        fewer = list(filter(None, (self.without(change, self.closed(needed)) for change in needed)))
        for changes, fails in zip(fewer, await self._fail(fewer), strict=True):
            if fails:
                return await self.smallest({c: odds.get(c, 1) for c in sorted(changes)})
        return needed

    async def _fewest_that_fail(
        self, needed: list[str], rest: list[str], odds: Mapping[str, float], passes: int
    ) -> int:
        """How many from the front of `rest` must join `needed`. The last may be enough alone."""
        sums = [0.0, *accumulate(odds[change] for change in rest)]
        fails = len(rest)
        while fails - passes > 1:
            if fails - passes <= self._width:  # Most often one is enough, which saves a round.
                alone = await self._fail([self.closed([*needed, c]) for c in rest[passes:fails]])
                if any(alone):
                    return passes + 1 + alone.index(True)
            counts = self._cuts(sums, passes, fails)
            results = await self._fail([self.closed([*needed, *rest[:count]]) for count in counts])
            for count, failed in zip(counts, results, strict=True):
                if failed:
                    fails = count
                    break
                passes = count
        return fails

    def _cuts(self, sums: Sequence[float], low: int, high: int) -> list[int]:
        """Cut what is left into parts that are equally likely to hold the answer."""
        cuts = [low]
        for parts in range(self._width + 1, 1, -1):
            share = (sums[high] - sums[cuts[-1]]) / parts
            cut = bisect_left(sums, sums[cuts[-1]] + share)
            cuts.append(min(max(cut, cuts[-1] + 1), high - 1))
        return sorted(set(cuts[1:]))
