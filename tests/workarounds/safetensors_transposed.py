"""After `in_row_order`, the bytes in the file are the array's elements, row by row."""

import itertools
import json
import os
import pickle
import random
import struct
import tempfile

import numpy as np
from safetensors.numpy import load, load_file, save, save_file
from workaround import in_row_order

# 0.8.0 is the only affected release, and no release has a fix.
RELEASES = ["broken", "earlier"]
FORMATS = {"f8": "d", "f4": "f", "f2": "e", "i8": "q", "i4": "i", "u2": "H", "i1": "b", "b1": "?"}


def expected_bytes(array):
    """Read the elements one by one, and pack them without NumPy."""
    code = "<" + FORMATS[array.dtype.str[1:]]
    positions = itertools.product(*map(range, array.shape))
    return b"".join(struct.pack(code, array[at].item()) for at in positions)


def assert_holds(file, arrays):
    """Read the file without safetensors."""
    (length,) = struct.unpack("<Q", file[:8])
    header, data = json.loads(file[8 : 8 + length]), file[8 + length :]
    assert set(header) - {"__metadata__"} == set(arrays)
    for name, array in arrays.items():
        start, end = header[name]["data_offsets"]
        assert header[name]["shape"] == list(array.shape)
        assert data[start:end] == expected_bytes(array), (array.dtype, array.shape, array.strides)


def generated(chance):
    shape = [chance.choice([0, 1, 2, 3, 3, 4, 5, 5]) for _ in range(chance.randint(0, 4))]
    dtype = np.dtype(chance.choice("<<>") + chance.choice(list(FORMATS)))
    pool = [0, 1] if dtype.kind == "b" else list(range(100))
    if dtype.kind == "f":
        pool += [np.nan, np.inf, -0.0] * 5
    array = np.array(chance.choices(pool, k=int(np.prod(shape))), dtype).reshape(shape)
    for _ in range(chance.randint(0, 3)):
        change = chance.choice(["transpose", "slice", "fortran", "broadcast", "pickle"])
        if change == "transpose":
            array = array.transpose(chance.sample(range(array.ndim), array.ndim))
        elif change == "slice" and array.ndim:
            steps = chance.choices([1, 2, -1, -2], k=array.ndim)
            array = array[tuple(slice(None, None, step) for step in steps)]
        elif change == "fortran":
            array = array.copy(order="F")
        elif change == "broadcast":
            array = np.broadcast_to(array, (2, *array.shape))
        elif change == "pickle":
            array = pickle.loads(pickle.dumps(array))
    return array


def test_every_layout_is_saved_row_by_row():
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(200):
            arrays = {f"layer.{at}": generated(chance) for at in range(chance.randint(1, 4))}
            strides = [array.strides for array in arrays.values()]
            file = save(in_row_order(arrays))
            assert_holds(file, arrays)
            path = os.path.join(folder, f"{number}.safetensors")
            save_file(in_row_order(arrays), path, metadata={"format": "np"})
            with open(path, "rb") as written:
                assert_holds(written.read(), arrays)
            for loaded in (load(file), load_file(path)):
                for name, array in arrays.items():
                    np.testing.assert_array_equal(loaded[name], array)
            assert strides == [array.strides for array in arrays.values()]


def test_views_scalars_and_subclasses():
    base = np.arange(12, dtype="f4").reshape(3, 4)
    arrays = {
        "report": np.asfortranarray(np.random.default_rng(0).standard_normal((1000, 32), "f4")),
        "tied": base,
        "tied.T": base.T,
        "diagonal": base.diagonal(),
        "windows": np.lib.stride_tricks.sliding_window_view(base.ravel(), 3),
        "packed field": np.array([(1, 2.5), (3, 4.5)], "i1,f8")["f1"],
        "real part": (base + 1j).real,
        "scalar": np.float32(3),
        "nothing masked": np.ma.array(base).T,
    }
    assert_holds(save(in_row_order(arrays)), arrays)


def test_an_array_in_row_order_is_not_copied():
    array = np.ones((3, 4))
    assert in_row_order({"weight": array})["weight"] is array


def test_masked_values_are_refused():
    try:
        in_row_order({"weight": np.ma.masked_equal([[1, -999], [3, 4]], -999)})
    except ValueError as error:
        assert "'weight'" in str(error)
    else:
        raise AssertionError("the mask was dropped")
