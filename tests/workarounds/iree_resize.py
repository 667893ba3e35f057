"""`repair_reshapes` on generated graphs, against ONNX Runtime with its optimiser turned off."""

import random
from unittest import TestCase, mock

import numpy as np
import onnx
import onnxruntime as ort
from iree.compiler import CompilerToolError, compile_str, ir
from iree.compiler.extras import onnx_importer
from iree.runtime import load_vm_flatbuffer
from onnx import TensorProto, helper, numpy_helper
from workaround import declare_sizes, repair_reshapes

RELEASES = [
    "broken",
    "newest",
    {
        "requirements": [
            "iree-base-compiler==3.0.0",
            "iree-base-runtime==3.0.0",
            "onnx==1.17.0",
            "onnxruntime==1.20.1",
        ],
        "as_of": "2025-01-15",
    },
]
raises = TestCase().assertRaisesRegex
OUTER = ["stored", "measured", "hidden"]
WAYS = ["initializer", "value", "value_ints", "identity", "cast", "scalar", "product", "shape"]


class Builder:
    """Writes a graph, with each constant written in one of the ways that exporters use."""

    def __init__(self, rng, opset=17):
        self.rng, self.opset, self.nodes, self.initializers = rng, opset, [], []

    def add(self, operator, *inputs, **attributes):
        name = f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def stored(self, value, dtype=np.int64):
        name = f"stored{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def unsqueeze(self, name):
        if self.opset < 13:
            return self.add("Unsqueeze", name, axes=[0])
        return self.add("Unsqueeze", name, self.stored([0]))

    def size_of(self, name, axis):
        return self.add("Gather", self.add("Shape", name), self.stored(axis))

    def constant(self, size, way=None):
        way = way or self.rng.choice(WAYS)
        if way == "value":
            return self.add("Constant", value=numpy_helper.from_array(np.int64([size])))
        if way == "value_ints" and self.opset >= 12:
            return self.add("Constant", value_ints=[size])
        if way == "identity":
            return self.add("Identity", self.constant(size))
        if way == "cast":
            return self.add("Cast", self.constant(size), to=TensorProto.INT64)
        if way == "scalar":
            return self.unsqueeze(self.stored(size))
        if way == "product":
            doubled = self.add("Mul", self.constant(size), self.stored([2]))
            return self.add("Div", doubled, self.stored([2]))
        if way == "shape" and size > 0:
            shape = self.add("Shape", self.stored(np.zeros((2, size)), np.float32))
            return self.add("Slice", shape, self.stored([1]), self.stored([2]))
        return self.stored([size])

    def join(self, parts):
        if len(parts) > 2 and self.rng.random() < 0.5:
            parts = [parts[0], self.join(parts[1:])]
        return self.add("Concat", *parts, axis=0)

    def model(self, inputs, output):
        graph = helper.make_graph(self.nodes, "main", inputs, [output], self.initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def info(name, dims, dtype="float32"):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), dims
    )


def declared(model):
    return {
        value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in [*model.graph.value_info, *model.graph.output]
    }


def evaluate(model, inputs, names):
    model = onnx.load_from_string(model.SerializeToString())
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(model.SerializeToString(), options).run(names, inputs)


def generated_reshapes(rng):
    """A chain of Reshapes, and for each the sizes that are written as positive constants."""
    build = Builder(rng, rng.choice([11, 13, 14, 17, 21]))
    dims = [rng.choice(["A", "B", 1, 2, 3, 4]) for _ in range(rng.randint(1, 4))]
    dtype = rng.choice(["float32", "float16", "int64", "bool"])
    last, constants = "x", {}
    for step in range(rng.randint(1, 3)):
        order = list(range(len(dims)))
        if step or rng.random() < 0.5:
            rng.shuffle(order)
        parts, sizes = [], []
        for axis in order:
            if rng.random() < 0.3:
                parts.append(build.constant(1))
                sizes.append(1)
            way, size = rng.choice(["plain", "plain", "special", "computed"]), None
            if way == "special" and not step and len(parts) == axis and rng.random() < 0.7:
                part = build.constant(0)
            elif way == "special" and -1 not in sizes:
                part, size = build.constant(-1), -1
            elif way == "plain" and isinstance(dims[axis], int):
                part, size = build.constant(dims[axis]), dims[axis]
            elif way == "computed":  # Arithmetic on an unknown number must stay unknown.
                negative = build.add("Sub", build.stored(0), build.size_of("x", axis))
                less = build.add("Add", negative, build.size_of("x", axis))
                part = build.unsqueeze(build.add("Sub", less, negative))
            elif dims[axis] == "A":
                part = rng.choice(["a", build.add("Identity", "a")])
            else:
                part = build.unsqueeze(build.size_of("x", axis))
            parts.append(part)
            sizes.append(size)
        last = build.add("Reshape", last, build.join(parts))
        constants[last] = sizes
    # Some exporters write -1 for a size that varies.
    written = [-1 if isinstance(dim, str) and rng.random() < 0.2 else dim for dim in dims]
    inputs = [info("x", written, dtype), info("a", [1], "int64")]
    return build.model(inputs, info(last, None, dtype)), dims, dtype, constants


def test_declared_sizes_are_true_and_include_every_constant():
    rng = random.Random(0)
    for trial in range(200):
        model, dims, dtype, constants = generated_reshapes(rng)
        before = model.SerializeToString()
        # Running IREE on each of them would take too long.
        repaired = repair_reshapes(model) if trial < 3 else declare_sizes(model)
        assert model.SerializeToString() == before
        assert repaired.graph.node == model.graph.node
        assert repaired.graph.initializer == model.graph.initializer
        shapes = declared(repaired)
        for value in [*repaired.graph.value_info, *repaired.graph.output]:
            if value.name in constants:  # IREE reads a size without a name or a number as 0.
                assert all(dim.WhichOneof("value") for dim in value.type.tensor_type.shape.dim)
        for a, b in [(1, 1), (5, 7)]:
            x = np.zeros([{"A": a, "B": b}.get(dim, dim) for dim in dims], dtype)
            results = evaluate(model, {"x": x, "a": np.int64([a])}, list(constants))
            for (name, sizes), result in zip(constants.items(), results):
                assert len(shapes[name]) == result.ndim, helper.printable_graph(model.graph)
                for said, written, true in zip(shapes[name], sizes, result.shape):
                    assert said <= 0 or said == true, helper.printable_graph(model.graph)
                    assert written in (None, -1) or said == true, name


def embeddings(rng, way, concat, outer="stored"):
    """The pattern that IREE gets wrong. `outer` says how the first and last sizes are written."""
    build = Builder(rng)
    layers, width = rng.randint(2, 4), rng.randint(2, 5)
    h, w = build.size_of("image", 0), build.size_of("image", 1)
    size = build.join([build.stored([layers, width]), build.unsqueeze(h), build.unsqueeze(w)])
    resized = build.add("Resize", "table", "", "", size, mode="cubic")
    kept = build.add("Slice", build.add("Shape", resized), build.stored([0]), build.stored([2]))
    flat = build.add("Reshape", resized, build.join([kept, build.stored([-1])]))
    rows = build.add("Transpose", flat, perm=[0, 2, 1])
    count = build.unsqueeze(build.add("Mul", h, w))
    ends = [build.stored([layers]), build.stored([width])]
    if outer == "measured":
        ends = [build.unsqueeze(build.size_of(rows, axis)) for axis in (0, 2)]
    if outer == "hidden":  # Through an operator that the workaround does not follow.
        ends = [build.add("Neg", build.stored([-size])) for size in (layers, width)]
    last = build.add("Reshape", rows, build.join([ends[0], build.constant(1, way), count, ends[1]]))
    if concat:
        token = build.stored(np.ones((layers, 1, 1, width)), np.float32)
        last = build.add("Concat", token, last, axis=2)
    else:
        last = build.add("Identity", last)
    inputs = [info("image", ["H", "W"]), info("table", [layers, width, 4, 6])]
    return build.model(inputs, info(last, [layers, 1, "N", width])), (layers, width, 4, 6)


def compile_model(model, *flags):
    imported = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(model))
    module = imported.create_module(context=ir.Context()).operation
    onnx_importer.NodeImporter.define_function(imported.main_graph, module).import_all()
    flags = ["--iree-llvmcpu-target-cpu=generic", *flags]
    return compile_str(module.get_asm(), target_backends=["llvm-cpu"], extra_args=flags)


def test_the_error_ends_however_the_constant_is_written():
    model, _ = embeddings(random.Random(0), "initializer", concat=True)
    with raises(CompilerToolError, "but got -1"):
        compile_model(model, "--compile-to=flow")
    for seed, way in enumerate(WAYS):
        model, _ = embeddings(random.Random(seed), way, True, OUTER[seed % 3])
        compile_model(repair_reshapes(model), "--compile-to=flow")


def test_a_repair_that_is_not_enough_is_refused():
    """Without the Concat, IREE would compile the model and fail only when it runs."""
    for concat in (True, False):
        model, _ = embeddings(random.Random(0), "initializer", concat)
        no_repair = mock.patch("workaround.declare_sizes", lambda model: model)
        with no_repair, raises(ValueError, "still fails"):
            repair_reshapes(model)


def test_declarations_that_crash_iree_are_not_returned():
    """IREE 3.1.0 crashes if only the second size of this Reshape is declared."""
    for outer in ("hidden", "measured"):
        model, _ = embeddings(random.Random(0), "initializer", True, outer)
        partial = onnx.load_from_string(model.SerializeToString())
        partial.graph.value_info.append(info(model.graph.node[-2].output[0], ["A", 1, "N", "C"]))
        with mock.patch("workaround.declare_sizes", return_value=partial):
            try:
                repaired = repair_reshapes(model)
            except ValueError:
                continue
        compile_model(repaired, "--compile-to=flow")


def test_the_compiled_model_is_right_for_any_image_size():
    numbers = np.random.default_rng(0)
    for way, concat, outer in [("shape", True, "stored"), ("cast", False, "measured")]:
        model, shape = embeddings(random.Random(way), way, concat, outer)
        function = load_vm_flatbuffer(
            compile_model(repair_reshapes(model)), driver="local-sync"
        ).main
        for size in [(1, 1), (4, 6), *numbers.integers(2, 12, (4, 2))]:
            image, table = np.zeros(size, np.float32), numbers.random(shape, np.float32)
            names = [model.graph.output[0].name]
            (want,) = evaluate(model, {"image": image, "table": table}, names)
            np.testing.assert_allclose(function(image, table).to_host(), want, atol=1e-4)


def parse(body, inputs="", output="float[A,B,C] y"):
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17, "custom" : 1]>
        main (float[N] x, int64[1] n {inputs}) => ({output})
        <int64[1] one={{1}}, int64[1] two={{2}}> {{ {body} }}""")


def test_a_list_of_unknown_length_does_not_shift_the_sizes():
    body = "more = Identity(given)\n s = Concat<axis=0>(more, two)\n y = Reshape(x, s)"
    model = parse(body, ", int64[K] given")
    model.graph.input[2].type.tensor_type.shape.dim[0].dim_value = -1
    assert declared(repair_reshapes(model))["y"][:2] == [0, 0]


def test_a_custom_operator_with_a_standard_name_is_left_alone():
    model = parse("s = custom.Concat<axis=0>(two, n, one)\n y = Reshape(x, s)")
    model.graph.value_info.append(info("s", [3], "int64"))
    assert declared(repair_reshapes(model))["y"] == [0, 0, 0]
    model = parse("s = Concat<axis=0>(two, n, one)\n y = custom.Reshape(x, s)")
    assert declared(repair_reshapes(model))["y"] == [0, 0, 0]


def test_a_declaration_that_contradicts_the_graph_is_refused():
    body = "s = Concat<axis=0>(two, n, one)\n y = Reshape(x, s)"
    for output in ["float[5,B,C] y", "float[A,B] y", "float[A,B,C,D] y"]:
        with raises(ValueError, "contradicts the graph"):
            repair_reshapes(parse(body, output=output))


def test_weights_may_stay_on_disk():
    model, _ = embeddings(random.Random(0), "identity", concat=True)
    model.graph.initializer.append(numpy_helper.from_array(np.arange(1000), "positions"))
    want = declared(repair_reshapes(model))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights")
    assert declared(repair_reshapes(onnx.load("model.onnx", load_external_data=False))) == want


def test_the_empty_model_that_onnx_returns_above_2_gb_is_refused():
    model, _ = embeddings(random.Random(0), "value", concat=True)
    too_large = mock.patch("onnx.shape_inference.infer_shapes", lambda model: onnx.ModelProto())
    with too_large, raises(ValueError, "too large"):
        repair_reshapes(model)


def test_a_path_or_bytes_is_refused():
    model, _ = embeddings(random.Random(0), "value", concat=True)
    for not_loaded in ["model.onnx", model.SerializeToString()]:
        with raises(ValueError, "onnx.load"):
            repair_reshapes(not_loaded)
