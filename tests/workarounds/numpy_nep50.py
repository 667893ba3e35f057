"""Arithmetic on the result of `widened`, against Python's own integers."""

import pickle
import random
import warnings

import numpy as np
from workaround import widened

RELEASES = [
    "broken",
    "earlier",
    {"requirements": ["numpy==2.0.0"]},
    {"requirements": ["numpy==2.2.3"], "as_of": "2025-02-14"},
]
INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", ">u2", ">i4", ">u8"]


def draw(rng, dtype, count):
    limits = np.iinfo(dtype)
    low, high = max(limits.min, -(2**40)), min(limits.max, 2**40)
    return [rng.choice([low, high, 0, rng.randint(low, high)]) for _ in range(count)]


def test_arithmetic_is_exact():
    rng = random.Random(0)
    for _ in range(1000):
        dtype, shape = rng.choice(INTEGERS), rng.choice([(), (1,), (0,), (7,), (3, 4), (2, 0, 3)])
        plain = draw(rng, dtype, int(np.prod(shape)))
        array = np.array(plain, dtype).reshape(shape)
        array.flags.writeable = False
        given = rng.choice([array, array[()], array.T.copy().T, pickle.loads(pickle.dumps(array))])
        factor, offset = rng.randint(-70000, 70000), rng.randint(-70000, 70000)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            wide = widened(given)
            assert wide.dtype == np.int64 and wide.shape == shape, dtype
            assert isinstance(wide, np.ndarray) == (shape != ())
            result = np.ravel(wide * factor + offset).tolist()
            assert result == [value * factor + offset for value in plain]
            assert sum(wide.flat) == sum(plain)
        assert given.ravel().tolist() == plain


def test_masked_values_stay_out_of_a_sum():
    rng = random.Random(1)
    for _ in range(200):
        dtype = rng.choice(INTEGERS)
        plain = draw(rng, dtype, rng.randint(1, 20))
        mask = [False] + [rng.random() < 0.5 for _ in plain[1:]]
        wide = widened(np.ma.array(plain, mask=mask, dtype=dtype))
        assert (wide + 300).sum() == sum(v + 300 for v, hide in zip(plain, mask) if not hide)


def test_lists_and_python_numbers():
    assert widened(7) * 300 == 2100 and widened(10**30) == 10**30 and widened(0.5) == 0.5
    assert sum(widened([np.uint8(200), np.uint8(100)])) == 300
    assert sum(widened(bytearray([200, 100]))) == 300


def test_other_types_are_unchanged():
    for dtype in ["bool", "float16", "float32", "float64", "complex64", "U3", "timedelta64[s]"]:
        array = np.array([0, 1, 1]).astype(dtype)
        assert widened(array).dtype == array.dtype and (widened(array) == array).all()
    assert np.isnan(widened(np.float32("nan")))


def test_refusals():
    assert widened(np.uint64(2**63 - 1)) == 2**63 - 1
    for values in [
        np.uint64(2**63),
        np.array([1, 2**64 - 1], np.uint64),
        np.zeros(2, [("red", "u1"), ("green", "u1")]),
        np.array([np.uint8(200), None], object),
        np.array([np.uint8([200, 100]), np.uint8([200])], object),
        {"image": np.uint8([200, 100])},
        {np.uint8(200), np.uint8(100)},
        (pixel for pixel in np.uint8([200, 100])),
    ]:
        try:
            widened(values)
        except ValueError:
            continue
        raise AssertionError(f"{values!r} was accepted")
