"""`search_records` agrees with `bisect`, and never changes a dtype's reference count."""

import bisect
import ctypes
import pickle
import random
import sys

import numpy as np
from workaround import search_records

# 2.2.2 is the only affected release.
RELEASES = ["broken", "fixed"]
VALUES = {
    "i4": [-(2**31), -1, 0, 1, 2**31 - 1],
    ">i8": [-(2**63), 0, 256, 2**53, 2**53 + 1],
    "u1": [0, 1, 255],
    "f8": [-np.inf, -0.0, 0.0, 1.5, np.inf, np.nan],
    ">f4": [-1.0, 2.0, np.nan],
    "?": [False, True],
    "U3": ["", "a", "ab", "é"],
    "S2": [b"", b"a", b"b"],
    "M8[D]": ["1999-12-31", "2025-01-20", "NaT"],
    "O": [-5, 3, 10**30],
}
PAIR = [("shard", "i4"), ("row", "i4")]


def key(record):
    """A tuple that Python sorts as NumPy sorts the record: NaN and NaT (None) come last."""
    return tuple((1, 0) if value is None or value != value else (0, value) for value in record)


def reference(index, wanted, side):
    find = bisect.bisect_left if side == "left" else bisect.bisect_right
    keys = [key(record) for record in index.tolist()]
    return [find(keys, key(record)) for record in wanted.ravel().tolist()]


def records(chance, kinds, dtype, count):
    rows = [tuple(chance.choice(VALUES[kind]) for kind in kinds) for _ in range(count)]
    return np.array(rows, dtype)


def test_positions_agree_with_bisect_and_no_reference_is_lost():
    chance = random.Random(0)
    for _ in range(600):
        kinds = chance.choices(list(VALUES), k=chance.randint(1, 3))
        fields = [(f"field{at}", kind) for at, kind in enumerate(kinds)]
        dtype = np.dtype(fields, align=chance.random() < 0.3)
        for _ in range(20):  # So that a lost reference is a failure and not a crash.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(dtype))
        index = records(chance, kinds, dtype, chance.choice([0, 1, 7, 80]))
        index = np.array(sorted(index.tolist(), key=key), dtype)[:: chance.choice([1, 2])]
        shape = chance.choice([(), (0,), (1,), (40,), (3, 4)])
        wanted = records(chance, kinds, dtype, int(np.prod(shape))).reshape(shape).T
        side = chance.choice(["left", "right"])
        count, contents = sys.getrefcount(dtype), (repr(index.tolist()), repr(wanted.tolist()))
        got = search_records(index, wanted, side)
        assert sys.getrefcount(dtype) == count
        assert got.shape == wanted.shape and got.dtype == np.intp
        assert got.ravel().tolist() == reference(index, wanted, side), (index, wanted, side)
        assert contents == (repr(index.tolist()), repr(wanted.tolist()))


def test_a_record_with_nan_is_found():
    index = np.array([(1, 0.5), (1, np.nan), (1, np.nan), (2, 0.0)], [("id", "i4"), ("x", "f8")])
    assert search_records(index, index).tolist() == [0, 1, 1, 3]
    assert search_records(index, index, "right").tolist() == [1, 3, 3, 4]


def test_other_forms_of_the_arguments():
    index = np.array([(0, 0), (0, 10), (1, -4)], PAIR)
    assert search_records(index, index[1]) == 1 and np.isscalar(search_records(index, index[1]))
    assert search_records(index, [index[2], index[0]]).tolist() == [2, 0]
    assert search_records(index.view(np.recarray), index).tolist() == [0, 1, 2]
    assert search_records(pickle.loads(pickle.dumps(index)), index).tolist() == [0, 1, 2]
    wider = np.array([(0, 9.5), (2**40, 0)], [("shard", "i8"), ("row", "f8")])
    assert search_records(index, wider).tolist() == [1, 3]
    assert search_records(index[["shard"]], index[["shard"]], "right").tolist() == [2, 2, 3]
    nested = np.array([((0, 1), 5), ((0, 2), 1), ((1, 0), 0)], [("at", PAIR), ("n", "i2")])
    assert search_records(nested, nested[::-1]).tolist() == [2, 1, 0]
    assert search_records([1, 3, 5], [4, 1]).tolist() == [2, 0]


def test_the_loop_that_crashed_finishes_without_protection():
    index = np.array([(0, 10 * at) for at in range(5)], PAIR)
    for step in range(2000):
        at = step % 5
        assert search_records(index, index[at : at + 1]).tolist() == [at]


def test_invalid_arguments_are_refused():
    index = np.zeros(4, PAIR)
    for arguments in [
        (index, index, "middle"),
        (index.reshape(2, 2), index),
        (index, (0, 10)),
        (index, np.zeros(2, PAIR[::-1])),
        (index, np.zeros(2, PAIR[:1])),
    ]:
        try:
            search_records(*arguments)
        except ValueError:
            continue
        raise AssertionError(f"{arguments} was accepted")
