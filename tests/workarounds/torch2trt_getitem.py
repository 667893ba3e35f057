"""`repair_indexing` and `in_another_process`, against NumPy and an undamaged process."""

import ctypes
import os
import pickle
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import TestCase, mock

import numpy as np
import torch
import workaround
from workaround import in_another_process, repair_indexing

RELEASES = [
    "broken",  # Also the last affected release.
    "fixed",
    {
        "requirements": ["torch==1.4.0", "numpy"],
        "as_of": "2020-01-16",
        "python": "3.7",
        "slow": True,
    },
    {"requirements": ["torch==2.4.0"], "as_of": "2024-09-15", "python": "3.11", "slow": True},
]
raises = TestCase().assertRaisesRegex
ORIGINAL = torch.Tensor.__getitem__


@contextmanager
def hooked():
    torch.Tensor.__getitem__ = lambda tensor, index: ORIGINAL(tensor, index)
    try:
        yield
    finally:
        torch.Tensor.__getitem__ = ORIGINAL


def convert():
    with hooked():
        torch.arange(3)[1:]


def convert_with_mock():
    with mock.patch.object(torch.Tensor, "__getitem__", lambda tensor, index: None):
        pass


def is_sequence(value):
    return bool(ctypes.pythonapi.PySequence_Check(ctypes.py_object(value)))


def make(cls, array):
    return torch.Tensor._make_subclass(cls, torch.tensor(array))


def generated_index(rng, shape):
    kind = rng.randint(4)
    if kind == 0:
        return rng.randint(-shape[0], shape[0], rng.choice([0, 1, 2, 3, 31, 32, 40]))
    if kind == 1:
        return rng.randint(shape[0], size=rng.randint(1, 4, 2))
    if kind == 2:
        return np.array(rng.randint(shape[0]))
    return rng.rand(*shape[: rng.randint(1, len(shape) + 1)]) < 0.5


def compare_with_numpy(seed, classes=(torch.Tensor,)):
    rng = np.random.RandomState(seed)
    for _ in range(150):
        shape = tuple(rng.choice([1, 2, 3, 5, 33], rng.randint(1, 4)))
        array = (100 * rng.rand(*shape)).astype(rng.choice(["float32", "float64", "int64"]))
        if array.dtype.kind == "f":
            array[rng.rand(*shape) < 0.1] = np.nan
        index = generated_index(rng, shape)
        data, key = torch.tensor(array), make(classes[rng.randint(len(classes))], index)
        assert tuple(data[key].shape) == array[index].shape
        np.testing.assert_array_equal(data[key].numpy(), array[index])
        data[key] = array[index] = -1
        np.testing.assert_array_equal(data.numpy(), array)
    assert torch.tensor([torch.tensor(1), torch.tensor(2)]).tolist() == [1, 2]


def test_an_undamaged_process_is_left_as_it_is():
    repair_indexing()
    compare_with_numpy(0)


def convert_and_change(tensors):
    convert()
    for tensor in tensors:
        tensor += 1
    return os.getpid(), tensors


def test_another_process_gets_copies_and_keeps_the_damage():
    """There are more tensors than a process may usually have open files."""
    rng = np.random.RandomState(1)
    arrays = [rng.randint(9, size=rng.randint(4, size=2)) for _ in range(1100)]
    tensors = [torch.tensor(array) for array in arrays]
    pid, changed = in_another_process(convert_and_change, tensors)
    assert pid != os.getpid()
    assert [tensor.tolist() for tensor in tensors] == [array.tolist() for array in arrays]
    assert [tensor.tolist() for tensor in changed] == [(array + 1).tolist() for array in arrays]
    assert not any(tensor.is_shared() for tensor in changed)
    compare_with_numpy(1)


def test_keyword_arguments_are_passed_on():
    assert in_another_process(sorted, [1, 3, 2], reverse=True) == [3, 2, 1]


def test_the_error_of_the_function_is_passed_on():
    with raises(ZeroDivisionError, "zero"):
        in_another_process(divmod, 1, 0)


def test_a_call_that_cannot_be_sent_is_refused():
    with raises(ValueError, "in a module"):
        in_another_process(lambda: 1)
    main = sys.modules["__main__"]
    in_a_notebook = type("InANotebook", (), {"__module__": "__main__"})
    with mock.patch.object(main, "InANotebook", in_a_notebook, create=True):
        assert pickle.dumps(in_a_notebook())
        with raises(ValueError, "in a module"):
            in_another_process(repr, in_a_notebook())


def test_a_script_works_only_with_a_main_guard():
    """The argument is larger than a pipe, so sending it to a dead process would block."""
    pasted = Path(workaround.__file__).read_text(encoding="utf-8").replace("import torch\n", "")
    call = "print(in_another_process(size, bytes(10**6)))"
    for ending, expected in [
        (f"if __name__ == '__main__':\n    {call}", "1000000"),
        (call, "ValueError: cannot send"),
    ]:
        Path("script.py").write_text(f"{pasted}\ndef size(data):\n    return len(data)\n{ending}")
        command = [sys.executable, "script.py"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (done.stdout + done.stderr).splitlines()[-1].startswith(expected), done


def test_the_repair_works_after_each_conversion_and_for_each_subclass():
    classes = [torch.Tensor, torch.nn.Parameter]
    for seed, damage in enumerate([convert_with_mock, convert, convert]):
        before = type("Before", (torch.Tensor,), {})
        damage()
        with raises((AssertionError, IndexError, TypeError), ""):
            compare_with_numpy(seed)
        between = type("Between", (before, torch.nn.Parameter), {})
        repair_indexing()
        repair_indexing()
        classes += [before, between, type("After", (between,), {})]
        assert not any(is_sequence(make(cls, [1.0])) for cls in classes)
        compare_with_numpy(seed, classes)


def test_gradients_iteration_and_pickling_work_after_the_repair():
    convert()
    repair_indexing()
    data = torch.ones(3, 3, requires_grad=True)
    data[torch.tensor([1, 2, 2])].sum().backward()
    assert data.grad.tolist() == [[0] * 3, [1] * 3, [2] * 3]
    vector = pickle.loads(pickle.dumps(torch.arange(4)))
    assert [int(value) for value in vector] == [0, 1, 2, 3] and len(vector) == 4
    assert [int(value) for value in reversed(vector)] == [3, 2, 1, 0]


def test_a_subclass_keeps_its_own_getitem():
    own = type("Own", (torch.Tensor,), {"__getitem__": lambda self, index: "own"})
    convert()
    repair_indexing()
    assert make(own, [1.0])[0] == "own" and is_sequence(make(own, [1.0]))


def test_the_repair_refuses_without_writing_when_it_is_not_sure():
    real = ctypes.PYFUNCTYPE

    def lying_about_parameter(*types):
        def bind(name):
            get_slot = real(*types)(name)
            return lambda cls, number: 12345 if cls is torch.nn.Parameter else get_slot(cls, number)

        return bind

    convert()
    for situation, message in [
        (hooked(), "still replaced"),
        (mock.patch("platform.python_implementation", lambda: "PyPy"), "standard CPython"),
        (mock.patch("sysconfig.get_config_var", {"Py_GIL_DISABLED": 1}.get), "standard CPython"),
        (mock.patch("ctypes.PYFUNCTYPE", lying_about_parameter), "cannot find the slot"),
    ]:
        with situation:
            with raises(ValueError, message):
                repair_indexing()
            assert is_sequence(torch.zeros(2))
