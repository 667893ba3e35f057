"""`session_without_pad_fusion` on generated models, against padding and pooling in NumPy."""

from pathlib import Path
from unittest import TestCase, mock

import numpy as np
import onnx
import onnxruntime as ort
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import EPFail
from workaround import session_without_pad_fusion

RELEASES = [
    "broken",
    "fixed",
    {"requirements": ["onnxruntime==1.17.0", "onnx==1.17.0", "numpy==1.26.4"]},
    {
        "requirements": ["onnxruntime==1.31.1", "onnx==1.17.0", "numpy==1.26.4"],
        "as_of": "2026-12-30",
    },
]
CPU = ["CPUExecutionProvider"]
LEVELS = ["DISABLE_ALL", "ENABLE_BASIC", "ENABLE_EXTENDED", "ENABLE_ALL"]


def build(operator, dtype, before, after, kernel, strides, opset=17, first="Identity"):
    nodes = [helper.make_node(first, ["x"], ["kept"])]
    pads, constants = [0, 0, *before, 0, 0, *after], []
    if opset < 11:
        nodes.append(helper.make_node("Pad", ["kept"], ["padded"], pads=pads))
    else:
        constants.append(numpy_helper.from_array(np.int64(pads), "pads"))
        nodes.append(helper.make_node("Pad", ["kept", "pads"], ["padded"]))
    attributes = {"kernel_shape": kernel, "strides": strides, "pads": [0, 0] * len(kernel)}
    nodes.append(helper.make_node(operator, ["padded"], ["y"], **attributes))
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (helper.make_tensor_value_info(name, kind, [None] * (2 + len(kernel))) for name in "xy")
    graph = helper.make_graph(nodes, "main", [x], [y], constants)
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def by_hand(x, operator, before, after, kernel, strides):
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), *zip(before, after)])
    windows = sliding_window_view(padded, kernel, axis=tuple(range(2, x.ndim)))
    windows = windows[(slice(None), slice(None), *(slice(None, None, step) for step in strides))]
    pool = np.max if operator == "MaxPool" else np.mean
    return pool(windows, axis=tuple(range(x.ndim, windows.ndim)))


def test_generated_models_agree_with_numpy_before_and_after_set_providers():
    rng = np.random.default_rng(0)
    for trial in range(150):
        operator, opset = ["MaxPool", "AveragePool"][trial % 2], int(rng.choice([10, 12, 17, 19]))
        dtypes = ["float32", "float16"]
        if operator == "MaxPool" and opset >= 12:
            dtypes += ["float64", "int8"]
        dtype, rank = rng.choice(dtypes), rng.integers(1, 4)
        before, after = rng.integers(0, 3, (2, rank)).tolist()
        kernel, strides = rng.integers(1, 4, (2, rank)).tolist()
        model = build(operator, dtype, before, after, kernel, strides, opset)
        Path("model.onnx").write_bytes(model)
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        level = "ORT_" + rng.choice(LEVELS)
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
        source = [model, "model.onnx", Path("model.onnx")][trial % 3]
        session = session_without_pad_fusion(source, options if trial % 5 else None)
        assert isinstance(session, ort.InferenceSession)
        for _ in range(2):
            shape = [rng.integers(1, 4), rng.choice([1, 3, 16]), *rng.integers(3, 7, rank)]
            x = rng.integers(-9, 4, shape).astype(dtype)
            want = by_hand(x, operator, before, after, kernel, strides)
            np.testing.assert_allclose(session.run(None, {"x": x})[0], want, atol=0.01)
            session.set_providers(CPU)


SIZES = [1, 1], [1, 1], [2, 2], [1, 1]
MODEL = build("MaxPool", "float32", *SIZES, first="Dropout")
X = np.float32([[[[-1, -2], [-3, 4]]]])


def is_right(session):
    return np.array_equal(session.run(None, {"x": X})[0], by_hand(X, "MaxPool", *SIZES))


def test_a_plain_session_has_the_bug_on_the_affected_releases():
    assert is_right(ort.InferenceSession(MODEL, None, CPU)) == (ort.__version__ == "1.32.0")


def test_a_fallback_while_the_session_is_created():
    assert is_right(session_without_pad_fusion(MODEL, None, [(CPU[0], "not a dict of options")]))


def test_a_fallback_while_the_model_runs():
    session = session_without_pad_fusion(MODEL)
    session._sess = failing = mock.Mock(wraps=session._sess)
    failing.run.side_effect = EPFail("the device failed")
    assert is_right(session) and failing.run.call_count == 1


def test_other_optimisations_stay_as_the_caller_set_them():
    for off, expected in [
        (None, ["Pad", "MaxPool"]),
        ("NoopElimination;EliminateDropout", ["Dropout", "Pad", "MaxPool"]),
    ]:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = "optimised.onnx"
        if off:
            options.add_session_config_entry("optimization.disable_specified_optimizers", off)
        assert is_right(session_without_pad_fusion(MODEL, options))
        assert [node.op_type for node in onnx.load("optimised.onnx").graph.node] == expected


def test_a_release_with_another_private_method_is_refused():
    for method in [None, lambda self, providers: None]:
        changed = mock.patch.object(ort.InferenceSession, "_create_inference_session", method)
        with changed, TestCase().assertRaisesRegex(ValueError, "does not support"):
            session_without_pad_fusion(MODEL)
