"""`open_empty_rows` against attention written out in float64, for outputs and gradients."""

import pickle
import random

import torch
import torch.nn.functional as F
from workaround import open_empty_rows

RELEASES = ["broken", "fixed"]
INF = float("inf")
TOLERANCE = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 0.02, torch.bfloat16: 0.15}


def generated_mask(rng, kind, batch, queries, keys):
    """The queries are the last positions, as they are when a model generates with a cache."""
    key, query = torch.arange(keys), torch.arange(keys - queries, keys)[:, None]
    masks = []
    for _ in range(batch):
        cut = rng.choice([rng.randint(0, keys), max(keys - 3, 0), min(keys, 512)])
        options = {
            "left": (key <= query) & (key >= cut),
            "right": (key < cut) & (query < cut),
            "window": (key <= query) & (key > query - rng.randint(1, 20)),
            "packed": (key <= query) & ((key < cut) == (query < cut)),
            "sparse": torch.rand(queries, keys) < 2 / keys,
        }
        masks.append(options[kind])
    return torch.stack(masks)[:, None]


def reference(q, k, v, allowed, bias):
    scores = q @ k.transpose(-1, -2) / q.shape[-1] ** 0.5 + bias
    weights = scores.exp() * allowed
    return weights @ v / weights.sum(-1, keepdim=True).clamp_min(1e-100)


def compare(allowed, batch, dtype, hidden=None, autocast=None, after=lambda mask: mask):
    queries, keys = allowed.shape[-2:]
    shapes = [(batch, 2, length, 4) for length in (queries, keys, keys)]
    inputs = [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]
    mask, bias = allowed, torch.zeros(())
    if hidden is not None:
        bias = torch.randn(allowed.shape).to(dtype)
        mask = torch.where(allowed, bias, torch.tensor(hidden, dtype=torch.float64).to(dtype))
    before = mask.clone()
    opened = open_empty_rows(mask)
    assert torch.equal(mask, before) and (opened.dtype, opened.shape) == (mask.dtype, mask.shape)
    with torch.autocast("cpu", dtype=autocast, enabled=autocast is not None):
        got = F.scaled_dot_product_attention(*inputs, attn_mask=after(opened))
    assert type(got) is torch.Tensor and torch.backends.cuda.flash_sdp_enabled()
    assert got.isfinite().all(), (allowed.shape, dtype, hidden, autocast)
    exact = [x.detach().double().requires_grad_() for x in inputs]
    want, used = reference(*exact, allowed, bias.double()), allowed.any(-1, keepdim=True)
    direction = torch.randn(want.shape) * used
    ours = [got * used, *torch.autograd.grad((got * direction).sum(), inputs)]
    theirs = [want, *torch.autograd.grad((want * direction).sum(), exact)]
    for first, second in zip(ours, theirs):
        limit = TOLERANCE[autocast or dtype] * max(1, second.abs().max())
        assert (first - second).abs().max() <= limit, (allowed.shape, dtype, hidden, autocast)


def test_generated_masks():
    rng = random.Random(0)
    torch.manual_seed(0)
    for kind in ("left", "right", "window", "packed", "sparse"):
        for dtype in TOLERANCE:
            for keys in (rng.randint(1, 40), rng.choice([512, 513, 530]), rng.choice([600, 1100])):
                batch, queries = rng.randint(1, 3), min(keys, rng.choice([1, 7, 100]))
                allowed = generated_mask(rng, kind, batch, queries, keys)
                allowed = rng.choice([allowed, allowed, allowed[:1], allowed[0], allowed[0, 0]])
                compare(allowed, batch, dtype)
                compare(allowed, batch, dtype, rng.choice([-INF, torch.finfo(dtype).min, -1e9]))


def left_padded(pads):
    return torch.ones(pads + 4, pads + 4, dtype=torch.bool).tril() & (
        torch.arange(pads + 4) >= pads
    )


def test_long_left_padding():
    for pads in (2, 511, 512, 600):
        compare(left_padded(pads), 1, torch.float32)
        compare(left_padded(pads)[None], 1, torch.float32, after=lambda mask: mask[:, None])


def test_autocast():
    for autocast in (torch.float16, torch.bfloat16):
        for hidden in (None, -INF, -1e9, torch.finfo(torch.float32).min):
            compare(left_padded(520)[-10:], 1, torch.float32, hidden, autocast)


def test_a_mask_that_was_pickled_or_cloned():
    for after in (lambda mask: pickle.loads(pickle.dumps(mask)), torch.clone):
        compare(left_padded(520)[-10:], 1, torch.float32, after=after)


def test_views_of_the_result():
    for after in (lambda mask: mask.expand(2, 2, -1, -1), lambda mask: mask[[0]][:, None]):
        compare(left_padded(520)[None, -10:], 2, torch.float32, after=after)


def test_a_mask_stays_right_in_any_copy():
    allowed = left_padded(520)[None, None, -10:]
    copies = [
        torch.Tensor.contiguous,
        lambda mask: mask.repeat(1, 2, 1, 1),
        lambda mask: torch.cat([mask, mask], dim=1),
    ]
    for after in copies:
        for dtype in TOLERANCE:
            for hidden in (None, -INF, torch.finfo(dtype).min):
                compare(allowed, 1, dtype, hidden, after=after)
        for autocast in (torch.float16, torch.bfloat16):
            compare(allowed, 1, torch.float32, -1e9, autocast, after)


def test_large_hidden_scores_get_no_weight():
    q, k, v = torch.ones(1, 1, 1, 1), torch.full((1, 1, 600, 1), 1e30), torch.ones(1, 1, 600, 1)
    k[..., -1, :], v[..., -1, :] = 0, 7
    mask = open_empty_rows(torch.arange(600)[None] == 599)
    assert F.scaled_dot_product_attention(q, k, v, attn_mask=mask).item() == 7


def test_a_learned_bias_gets_its_gradient():
    allowed = left_padded(520)[-10:]
    q, k = torch.randn(1, 1, 10, 4), torch.randn(1, 1, 524, 4)
    bias = torch.randn(allowed.shape, requires_grad=True)
    mask = open_empty_rows(bias.masked_fill(~allowed, -INF))
    got = F.scaled_dot_product_attention(q, k, k, attn_mask=mask)
    want = reference(q.double(), k.double(), k.double(), allowed, bias)
    ours, theirs = (torch.autograd.grad(x[..., -4:, :].sum(), bias) for x in (got, want))
    torch.testing.assert_close(ours, theirs)


def test_a_sliding_window_in_multihead_attention():
    attention, x = torch.nn.MultiheadAttention(4, 1), torch.randn(600, 4)
    allowed = torch.ones(600, 600, dtype=torch.bool).tril().triu(-9)
    want, _ = attention(x, x, x, attn_mask=~allowed, need_weights=True)
    additive = torch.zeros(600, 600).masked_fill(~allowed, -INF)
    for mask in (~open_empty_rows(allowed), open_empty_rows(additive)):
        got, _ = attention(x, x, x, attn_mask=mask, need_weights=False)
        torch.testing.assert_close(got, want)


def test_masks_with_no_meaning_are_refused():
    for values in ([[1, 0]], [[0.0, float("nan")]], [[0.0, INF]]):
        try:
            open_empty_rows(torch.tensor(values))
        except ValueError:
            continue
        raise AssertionError(f"{values} was accepted")
