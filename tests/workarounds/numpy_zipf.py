"""`safe_zipf` draws from the Zipf distribution for every valid `a`, with bounded work."""

import math
import pickle
import random

import numpy as np
from workaround import safe_zipf

RELEASES = ["broken", "fixed", {"requirements": ["numpy==1.26.0"], "as_of": "2023-09-17"}]
NEAR_ONE = [1 + 2**-52, 1.0000000000001, 1 + 1e-9, 1.00001, 1.000999]
LARGE = [1000, 1024.9, 1025, 2500.0, 10000, 1e308, math.inf]


class Guarded:
    """A generator that counts its work, and fails on a call that would not return in time."""

    def __init__(self, rng):
        self.rng, self.numbers = rng, 0

    def random(self):
        self.numbers += 1
        return self.rng.random()

    def zipf(self, a, size=None):
        assert np.all((np.asarray(a) > 1.0001) & (np.asarray(a) < 1025)), "NumPy would hang"
        return self.rng.zipf(a, size)


def generators(seed):
    np.random.seed(seed)
    restored = pickle.loads(pickle.dumps(np.random.Generator(np.random.Philox(seed))))
    return [np.random.default_rng(seed), restored, np.random.RandomState(seed), np.random]


def mass(a, n):
    """The sum of k**-a up to n: the first 1000 terms exactly, and the others as an integral."""
    head = math.fsum(k**-a for k in range(1, min(n, 1000) + 1))
    if n <= 1000:
        return head
    return head + 1000.5 ** (1 - a) * math.expm1((1 - a) * math.log(n / 1000.5)) / (1 - a)


def assert_zipf(draws, a):
    assert draws.dtype == np.int64 and draws.min() >= 1
    for n in (1, 2, 3, 5, 11, 1000, 10**6, 10**12, 2**53, 3 * 2**61):
        expected = mass(a, n) / mass(a, 2**63)
        error = math.sqrt(abs(expected * (1 - expected)) / draws.size)
        assert abs(np.mean(draws <= n) - expected) <= 5 * error + 1e-4, (a, n)


def test_near_one_has_the_right_distribution_and_bounded_work():
    for seed, a in enumerate(NEAR_ONE):
        rng = Guarded(generators(seed)[seed % 4])
        assert_zipf(safe_zipf(rng, a, 60_000), a)
        assert rng.numbers < 5 * 60_000


def test_large_values_give_ones():
    for rng in generators(0):
        for a in LARGE:
            assert safe_zipf(Guarded(rng), a, 50).tolist() == [1] * 50


def test_the_inputs_of_the_report_return():
    for rng in generators(1):
        for a in (1.0000000000001, 10000):
            safe_zipf(Guarded(rng), a)
            draw = safe_zipf(rng, a)
            assert type(draw) is int and 1 <= draw < 2**63


def test_ordinary_calls_are_exactly_numpys():
    chance = random.Random(0)
    for seed in range(100):
        value = 1 + 10 ** chance.uniform(-2.9, 2.9)
        arrays = [[value, 3], np.float32([[value], [2]]), np.int8([2, 100]), np.float16([2.5, 9])]
        a = chance.choice([value, 2, np.float32(value), np.array(value), *arrays])
        sizes = [None, (3, 2, 2), (0, 2, 2)] if np.ndim(a) else [None, 0, 5, (), (2, 3)]
        size, kind = chance.choice(sizes), chance.randrange(4)
        expected = generators(seed)[kind].zipf(a, size)
        got = safe_zipf(generators(seed)[kind], a, size)
        assert type(got) is type(expected) and np.array_equal(got, expected), (a, size)


def test_each_element_of_an_array_gets_its_own_distribution():
    a = np.array([1.0000000000001, 2.0, 2500.0, 1.0005])
    given = a.copy()
    draws = safe_zipf(Guarded(np.random.default_rng(2)), given, (20_000, 4))
    assert np.array_equal(given, a)
    for column, value in zip(draws.T, a.tolist()):
        assert_zipf(column, value)
    first, second = (safe_zipf(np.random.default_rng(3), a) for _ in range(2))
    assert first.shape == (4,) and np.array_equal(first, second)


def test_invalid_values_are_refused():
    for a in (1, 0.5, -3, math.nan, -math.inf, [2, math.nan], [2, 1], np.float32(1 + 1e-9), None):
        try:
            safe_zipf(Guarded(np.random.default_rng(0)), a)
        except ValueError as error:
            assert "greater than 1" in str(error)
        else:
            raise AssertionError(f"{a} was accepted")
