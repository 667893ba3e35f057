"""The search, on generated release histories with skips and flips."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from bugbook.diagnose.reports.timeline import Timeline
from bugbook.diagnose.subsets import Subsets
from bugbook.diagnose.walk import PATIENCE, boundary, next_probes
from bugbook.trials.evidence import LUCK, luck, passes_needed
from bugbook.trials.verdicts import BAD, GOOD, SKIP

widths = st.integers(1, 16)
spells = st.lists(st.tuples(st.sampled_from([GOOD, BAD, SKIP]), st.integers(1, 12)), max_size=10)
histories = spells.map(lambda runs: [BAD] + [outcome for outcome, n in runs for _ in range(n)])


def rounds(history, width=1, stops=()):
    seen, count = {0: BAD}, 0
    while points := next_probes(seen, len(history) - 1, width, stops):
        assert len(points) <= width and seen.keys().isdisjoint(points)
        seen, count = seen | {at: history[at] for at in points}, count + 1
    return seen, count


def walk(history, width=1, stops=()):
    return rounds(history, width, stops)[0]


def smallest(forces, fails, odds, width):
    """The answer, and the sets that each round tried for the first time."""
    tried = []

    async def fail(sets):
        tried.append(set(sets).difference(*tried))
        return list(map(fails, sets))

    return asyncio.run(Subsets(forces, fail, width).smallest(odds)), list(filter(None, tried))


@given(histories, widths)
def test_both_sides_of_a_boundary_were_run_and_only_skips_border_them(history, width):
    seen = walk(history, width)
    bad, good = boundary(seen)
    assert history[bad] == BAD and (good is None or history[good] == GOOD)
    between = range(bad + 1, good or len(history))
    assert {seen[at] for at in between if at in seen} <= {SKIP}
    if between:
        assert between[0] in seen and between[-1] in seen
    if len(between) < PATIENCE - 1:
        assert all(at in seen for at in between)


@given(st.integers(0, 40), st.integers(1, 40), st.sets(st.integers(1, 80), max_size=8), widths)
def test_one_flip_among_scattered_skips_is_found_exactly(bad, good, skips, width):
    history = [BAD] * (bad + 1) + [GOOD] * good
    history = [SKIP if at in skips else outcome for at, outcome in enumerate(history)]
    assert boundary(walk(history, width)) == boundary(dict(enumerate(history)))


@given(st.integers(0, 3000), st.integers(0, 3000))
def test_probes_grow_with_the_logarithm_of_the_distance(bad, good):
    assert len(walk([BAD] * (bad + 1) + [GOOD] * good)) <= 2 * bad.bit_length() + 2


def test_four_workers_find_a_boundary_among_32_releases_in_four_rounds():
    assert max(rounds([BAD] * n + [GOOD] * (33 - n), 4)[1] for n in range(1, 34)) == 4


def test_a_long_stretch_of_skips_is_sampled():
    assert len(walk([BAD] + [SKIP] * 1000)) < 20


@given(histories, histories, widths)
def test_a_report_names_a_single_release_only_where_no_skip_hides_it(older, newer, width):
    history = older[:0:-1] + newer
    named = len(older) - 1
    seen = {named - n: o for n, o in walk(older, width).items()}
    seen |= {named + n: o for n, o in walk(newer, width).items()}
    probes = [
        {"version": str(n), "outcome": o, "detail": "", "python": "3"} for n, o in seen.items()
    ]
    report = Timeline("toy", str(named), "found", list(map(str, range(len(history)))), probes)
    found, text = report.as_json(), repr(report)
    assert int(found["first_bad"]) <= named <= int(found["last_bad"])
    assert ("Began in" in text) == (found["last_good"] == str(int(found["first_bad"]) - 1))
    is_back = any(o == BAD and n > int(found["last_bad"]) for n, o in seen.items())
    is_exact = found["first_fixed"] == str(int(found["last_bad"]) + 1)
    assert ("Fixed in" in text, "but back in" in text) == (is_exact and not is_back, is_back)
    assert ("inferred" in text) == (len(seen) < len(history))
    if found["constraint"]:
        allowed = Requirement(found["constraint"]).specifier.contains
        assert all(allowed(str(n)) == (o == GOOD) for n, o in seen.items() if o != SKIP)


@given(st.integers(1, 60), st.integers(1, 5), widths)
def test_no_stride_passes_over_a_backport(tip, fixed, width):
    history = [BAD] * tip + [GOOD] * fixed + [BAD] * 100
    assert boundary(walk(history, width, [tip + fixed - 1])) == (tip - 1, tip)


NAMES = [f"p{n}" for n in range(30)]
names = st.sampled_from(NAMES)


@given(
    st.frozensets(names, min_size=1, max_size=3),
    st.dictionaries(names, st.sets(names, max_size=2), max_size=12),
    st.dictionaries(names, st.floats(0.01, 100)),
    widths,
)
def test_the_fewest_changes_are_found_and_only_whole_sets_are_tried(guilty, forces, odds, width):
    found, tried = smallest(forces, guilty.issubset, dict.fromkeys(NAMES, 1.0) | odds, width)
    for changes in set().union(*tried):
        assert all(set(forces.get(name, ())) <= changes for name in changes)
    closed = Subsets(forces, None).closed
    assert closed(found) == closed(guilty)


@given(st.integers(0, 199), st.sampled_from([(200, 1, 9), (200, 2, 6), (32, 8, 2)]))
def test_one_culprit_takes_a_logarithm_of_rounds(number, sizes):
    count, width, most = sizes
    guilty, odds = str(number % count), {str(n): 1 for n in range(count)}
    found, tried = smallest({}, lambda changes: guilty in changes, odds, width)
    assert found == [guilty] and len(tried) <= most and max(map(len, tried)) <= width


@given(st.integers(1, 30), st.floats(0.01, 0.99))
def test_luck_bounds_the_chance_of_a_false_boundary_at_any_rate(failures, rate):
    passes = next(n for n in range(999) if luck(failures, 0, n) < LUCK)
    assert rate**failures * (1 - rate) ** passes < LUCK


@given(st.integers(1, 300), st.integers(0, 5))
def test_no_record_of_failures_lets_a_boundary_stand_on_two_repeats(failures, misses):
    assert passes_needed(failures, misses) >= 3
