"""The walk over releases, on one side of a release known to be bad. It runs nothing itself.

Releases are numbered by their distance from that one, which is 0.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from itertools import pairwise

from bugbook.trials.verdicts import BAD, GOOD, SKIP

PATIENCE = 12  # Skips after which the releases between two skips are left unprobed.


async def walk(
    first: Sequence[int],
    probe: Callable[[Sequence[int]], Awaitable[Sequence[str]]],
    propose: Callable[[Mapping[int, str]], Sequence[int]],
) -> tuple[int, int | None]:
    """Probe a round of releases, and propose the next, until the boundary is known.

    `probe` is asked about the earlier releases too, since a repeat may have failed meanwhile.
    """
    points, seen = first, dict[int, str]()
    while points:
        points = [*seen, *points]
        seen = dict(zip(points, await probe(points), strict=True))
        points = propose(seen)
    return boundary(seen)


def boundary(seen: Mapping[int, str]) -> tuple[int, int | None]:
    """The nearest good release, if any, preceded by the farthest bad one short of it."""
    good = min((at for at in seen if seen[at] == GOOD), default=None)
    bad = max(at for at in seen if seen[at] == BAD and (good is None or at < good))
    return bad, good


def next_probes(
    seen: Mapping[int, str], farthest: int, count: int = 1, stops: Collection[int] = ()
) -> list[int]:
    """Up to `count` releases. Stride outwards in doubling steps, then cut up what is left.

    Outcomes flip more than once in real histories, and a plain binary search over all releases
    would land on the edge of some other range with the bug. No stride passes over one of `stops`.
    """
    bad, good = boundary(seen)
    if good is None and max(seen) < farthest:
        strides = [max(seen)]
        while len(strides) <= count and (last := strides[-1]) < farthest:
            strides.append(min(farthest, 2 * last or 1, *(at for at in stops if at > last)))
        return strides[1:]
    probed = sorted(at for at in seen if bad <= at <= (good or farthest))
    gaps = [(near, far) for near, far in pairwise(probed) if far - near > 1]
    if decisive := [gap for gap in gaps if seen[gap[0]] != SKIP or seen[gap[1]] != SKIP][:count]:
        parts = count // len(decisive) + 1
        cuts = {near + (far - near) * n // parts for near, far in decisive for n in range(parts)}
        return sorted(cuts.difference(seen))
    # Among skips, look first where a gap is wide for its distance from the bug.
    gaps.sort(key=lambda gap: (gap[0] - gap[1]) / (gap[0] - bad))
    return [sum(gap) // 2 for gap in gaps[: max(0, min(count, PATIENCE + 1 - len(probed)))]]


def next_series(seen: Mapping[int, str], side: Sequence[str], count: int) -> list[int]:
    """Like `next_probes`, but only the last release of each series, such as 2.4.

    A change that breaks users nearly always opens a series. This also steps over a fault that a
    patch release has fixed. Both ends of `side` have been seen.
    """
    series = [version.split(".")[:2] for version in side]
    some = [at for at in range(len(side)) if at in seen or series[at] != series[at - 1]]
    among = {n: seen[at] for n, at in enumerate(some) if at in seen}
    return [some[n] for n in next_probes(among, len(some) - 1, count)]


def next_in_series(seen: Mapping[int, str], side: Sequence[str], count: int) -> list[int]:
    """After `next_series`. The release that follows the good one is the likeliest first bad."""
    good = boundary(seen)[1] or 0
    opens_a_series = side[good].split(".")[:2] != side[good - 1].split(".")[:2]
    if opens_a_series and good - 1 not in seen:
        return [good - 1]
    return next_probes(seen, len(side) - 1, count)
