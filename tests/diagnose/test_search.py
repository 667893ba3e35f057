"""The search, on generated release histories with skips and flips."""

from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from bugbook.diagnose.halving import PATIENCE, boundary, next_probe
from bugbook.diagnose.reports.timeline import Report
from bugbook.diagnose.subsets import Subsets
from bugbook.trials.evidence import LUCK, luck, passes_needed
from bugbook.trials.verdicts import BAD, GOOD, SKIP

spells = st.lists(st.tuples(st.sampled_from([GOOD, BAD, SKIP]), st.integers(1, 12)), max_size=10)
histories = spells.map(lambda runs: [BAD] + [outcome for outcome, n in runs for _ in range(n)])


def walk(history):
    seen = {0: BAD}
    while (at := next_probe(seen, len(history) - 1)) is not None:
        assert at not in seen
        seen[at] = history[at]
    return seen


@given(histories)
def test_both_sides_of_a_boundary_were_run_and_only_skips_border_them(history):
    seen = walk(history)
    bad, good = boundary(seen)
    assert history[bad] == BAD and (good is None or history[good] == GOOD)
    between = range(bad + 1, good or len(history))
    assert {seen[at] for at in between if at in seen} <= {SKIP}
    if between:
        assert between[0] in seen and between[-1] in seen
    if len(between) < PATIENCE - 1:
        assert all(at in seen for at in between)


@given(st.integers(0, 40), st.integers(1, 40), st.sets(st.integers(1, 80), max_size=8))
def test_one_flip_among_scattered_skips_is_found_exactly(bad, good, skips):
    history = [BAD] * (bad + 1) + [GOOD] * good
    history = [SKIP if at in skips else outcome for at, outcome in enumerate(history)]
    assert boundary(walk(history)) == boundary(dict(enumerate(history)))


@given(st.integers(0, 3000), st.integers(0, 3000))
def test_probes_grow_with_the_logarithm_of_the_distance(bad, good):
    assert len(walk([BAD] * (bad + 1) + [GOOD] * good)) <= 2 * bad.bit_length() + 2


def test_a_long_stretch_of_skips_is_sampled():
    assert len(walk([BAD] + [SKIP] * 1000)) < 20


@given(histories, histories)
def test_a_report_names_a_single_release_only_where_no_skip_hides_it(older, newer):
    history = older[:0:-1] + newer
    named = len(older) - 1
    seen = {named - n: o for n, o in walk(older).items()}
    seen |= {named + n: o for n, o in walk(newer).items()}
    probes = [
        {"version": str(n), "outcome": o, "detail": "", "python": "3"} for n, o in seen.items()
    ]
    report = Report("toy", str(named), "found", list(map(str, range(len(history)))), probes)
    found, text = report.as_json(), repr(report)
    assert int(found["first_bad"]) <= named <= int(found["last_bad"])
    assert ("Began in" in text) == (found["last_good"] == str(int(found["first_bad"]) - 1))
    assert ("Fixed in" in text) == (found["first_fixed"] == str(int(found["last_bad"]) + 1))
    assert ("inferred" in text) == (len(seen) < len(history))
    if found["constraint"]:
        allowed = Requirement(found["constraint"]).specifier.contains
        assert all(allowed(str(n)) == (o == GOOD) for n, o in seen.items() if o != SKIP)


@given(st.integers(1, 60), st.integers(1, 5))
def test_no_stride_passes_over_a_backport(tip, fixed):
    history = [BAD] * tip + [GOOD] * fixed + [BAD] * 100
    seen = {0: BAD}
    while (at := next_probe(seen, len(history) - 1, [tip + fixed - 1])) is not None:
        seen[at] = history[at]
    assert boundary(seen) == (tip - 1, tip)


NAMES = [f"p{n}" for n in range(30)]
names = st.sampled_from(NAMES)


@given(
    st.frozensets(names, min_size=1, max_size=3),
    st.dictionaries(names, st.sets(names, max_size=2), max_size=12),
    st.dictionaries(names, st.floats(0.01, 100)),
    st.integers(1, 4),
)
def test_the_fewest_changes_are_found_and_only_whole_sets_are_tried(guilty, forces, odds, width):
    def fail(sets):
        assert all(set(forces.get(name, ())) <= changes for changes in sets for name in changes)
        return [guilty <= changes for changes in sets]

    subsets = Subsets(forces, fail, width)
    found = subsets.smallest(dict.fromkeys(NAMES, 1.0) | odds)
    assert subsets.closed(found) == subsets.closed(guilty)


@given(st.integers(0, 199))
def test_one_culprit_among_200_takes_a_logarithm_of_trials(guilty):
    tried = set()

    def fail(sets):
        tried.update(sets)
        return [str(guilty) in changes for changes in sets]

    assert Subsets({}, fail).smallest({str(n): 1 for n in range(200)}) == [str(guilty)]
    assert len(tried) <= 9


@given(st.integers(1, 30), st.floats(0.01, 0.99))
def test_luck_bounds_the_chance_of_a_false_boundary_at_any_rate(failures, rate):
    passes = next(n for n in range(999) if luck(failures, 0, n) < LUCK)
    assert rate**failures * (1 - rate) ** passes < LUCK


@given(st.integers(1, 300), st.integers(0, 5))
def test_no_record_of_failures_lets_a_boundary_stand_on_two_repeats(failures, misses):
    assert passes_needed(failures, misses) >= 3
