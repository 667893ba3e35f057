"""Under `MatchScalars`, results have PyTorch's dtype, in the graph too, and float64's values."""

import operator
import os
import random
import re

import torch
import torch_xla.core.xla_model as xm
from torch_xla import _XLAC
from workaround import MatchScalars

RELEASES = ["broken", "fixed"]
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
XLA = xm.xla_device()
NAMES = {torch.bfloat16: "bf16", torch.float16: "f16", torch.float32: "f32", torch.float64: "f64"}
PAIRS = [
    (torch.bfloat16, torch.float32),
    (torch.float16, torch.float32),
    (torch.bfloat16, torch.float16),
    (torch.float32, torch.float64),
    (torch.float32, torch.bfloat16),
]
BINARY = """add sub subtract rsub mul multiply div true_divide pow fmod remainder ldexp inner xlogy
atan2 hypot logaddexp logaddexp2 clamp_min clamp_max min max minimum maximum fmin fmax copysign"""


def through_a_view(x, scalar):
    x = x.clone()
    x[0].mul_(scalar)
    return x


CALLS = {
    "reversed sub": lambda x, s: s - x,
    "reversed pow": lambda x, s: s**x,
    "chain": lambda x, s: (1 - s) * x + x,
    "keyword": lambda x, s: torch.mul(x, other=s),
    "alpha": lambda x, s: x.add(s, alpha=2),
    "*=": lambda x, s: operator.imul(x.clone(), s),
    "+=": lambda x, s: operator.iadd(x.clone(), s),
    "**=": lambda x, s: operator.ipow(x.clone(), s),
    "view": through_a_view,
    "addcmul": lambda x, s: torch.addcmul(x, x, s, value=0.5),
    "addcdiv_": lambda x, s: x.clone().addcdiv_(x, s),
    "lerp": lambda x, s: torch.lerp(x, x * 2, s),
    "clamp": lambda x, s: x.clamp(max=s),
    "where": lambda x, s: torch.where(x > 1.5, s, x),
    **{name: getattr(torch, name) for name in BINARY.split()},
}


def assert_right(got, exact, dtype, label):
    """`got` is `exact` after a few roundings, and both its dtype and its graph say `dtype`."""
    in_graph = re.search(r"= (\w+)\[.*ROOT", _XLAC._get_xla_tensors_text([got]))[1]
    assert (got.dtype, in_graph) == (dtype, NAMES[dtype]), (label, got.dtype, in_graph)
    tolerance = max(4 * torch.finfo(dtype).eps, 1e-5)
    torch.testing.assert_close(
        got.cpu().double(),
        exact,
        rtol=tolerance,
        atol=tolerance,
        equal_nan=True,
        msg=lambda message: f"{label}: {message}",
    )


def test_values_and_gradients_match_float64():
    rng = random.Random(0)
    torch.manual_seed(0)
    for name, call in CALLS.items():
        for dtype, scalar_dtype in [PAIRS[0], rng.choice(PAIRS[1:])]:
            shape = rng.choice([(1,), (3,), (2, 3)])
            x = (torch.rand(shape) + 1).to(dtype)
            scalar = torch.tensor(rng.uniform(1.1, 1.9)).to(scalar_dtype)
            exact_inputs = [tensor.double().clone().requires_grad_() for tensor in (x, scalar)]
            exact = call(*exact_inputs)
            exact.sum().backward()
            inputs = [x.to(XLA).requires_grad_(), scalar.to(XLA).requires_grad_()]
            with MatchScalars():
                got = call(*inputs)
            got.sum().backward()
            label = (name, dtype, scalar_dtype)
            assert_right(got.detach(), exact.detach(), dtype, label)
            assert_right(inputs[0].grad, exact_inputs[0].grad, dtype, label)
            scalar_gradient = inputs[1].grad.cpu().double()
            assert torch.allclose(scalar_gradient, exact_inputs[1].grad, atol=0.05, rtol=0.05), (
                label
            )


def test_a_scalar_outside_the_range_of_float16():
    for value, factor in [(1e-3, 65536.0), (1e4, 1e-8), (0.0, 1e30), (float("nan"), 2.0)]:
        x, scalar = torch.full((2,), value).half(), torch.tensor(factor)
        expected = (x.double() * scalar.double()).half()
        for device in (XLA, "cpu"):  # PyTorch lets a scalar tensor stay on the CPU.
            with MatchScalars():
                results = [x.to(XLA) * scalar.to(device), x.to(XLA).mul_(scalar.to(device))]
            for got in results:
                torch.testing.assert_close(got.cpu(), expected, atol=0, rtol=1e-3, equal_nan=True)


def test_the_callers_tensor_is_updated():
    x, scalar = torch.rand(2, 3).bfloat16(), torch.tensor(0.3)
    exact = x.double() + scalar.double()
    for shape in [(2, 3), (0,)]:
        out = torch.zeros(shape, dtype=torch.bfloat16).to(XLA)
        with MatchScalars():
            assert torch.add(x.to(XLA), scalar.to(XLA), out=out) is out
        assert_right(out, exact, torch.bfloat16, shape)
    weight = torch.nn.Parameter(x.to(XLA))
    with MatchScalars(), torch.no_grad():
        assert weight.add_(scalar.to(XLA)) is weight
    assert_right(weight.detach(), exact, torch.bfloat16, "a parameter")


def test_other_calls_are_unchanged():
    x, scalar = torch.rand(2, 3).bfloat16(), torch.tensor(0.3)
    calls = [
        lambda x, s: x * 0.5,
        lambda x, s: x * s[None],
        lambda x, s: x.sum() * s,
        lambda x, s: (x * 9).long() * s,
        lambda x, s: x.to(s),
        lambda x, s: x.max(dim=1).values,
        lambda x, s: torch.where(x > 0.5, s, 0.0),
    ]
    for call in calls:
        with MatchScalars():
            got = call(x.to(XLA), scalar.to(XLA))
        torch.testing.assert_close(got.cpu(), call(x, scalar), atol=0.02, rtol=0.02)
    with MatchScalars():
        on_cpu = x % scalar
    assert torch.equal(on_cpu, x % scalar)
