"""Under autocast, the encodings agree with the rotary formula in NumPy's float64."""

import copy
import pickle
import random
import tempfile
from functools import partial
from itertools import product
from unittest import mock

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM
from workaround import keep_rope_in_float32

RELEASES = [
    "broken",  # Also the last affected release.
    "fixed",
    {"requirements": ["transformers==4.38.0"]},
    # Here one rotary embedding serves all the layers.
    {"requirements": ["transformers==4.51.3"], "as_of": "2025-04-15"},
]
HEAD = 16


def new_model(kind="llama", **settings):
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 2 * HEAD, "intermediate_size": 16, "head_dim": HEAD}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "num_hidden_layers": 2}
    config = AutoConfig.for_model(kind, max_position_embeddings=128, **sizes, **heads, **settings)
    return AutoModelForCausalLM.from_config(config).eval()


def ropes(model):
    return [module for name, module in model.named_modules() if name.endswith("rotary_emb")]


def assert_follows_the_formula(model, positions, dtype, base=10_000, factor=1):
    frequencies = np.tile(float(base) ** (-np.arange(0, HEAD, 2) / HEAD), 2)
    angles = positions.numpy()[..., None] / factor * frequencies
    assert ropes(model)
    for rope in ropes(model):
        with torch.autocast("cpu", dtype=dtype):
            cos, sin = rope(torch.zeros(1), position_ids=positions)
            assert torch.is_autocast_cpu_enabled()
        np.testing.assert_allclose(cos, np.cos(angles), atol=5e-3)
        np.testing.assert_allclose(sin, np.sin(angles), atol=5e-3)


def refuses(call):
    try:
        call()
    except ValueError:
        return True
    return False


def test_encodings_follow_the_formula():
    rng = random.Random(0)
    for round_ in range(24):
        kind, base = rng.choice(["llama", "gemma"]), rng.choice([10_000, 500_000, 1_000_000])
        factor = rng.choice([1, 4]) if kind == "llama" else 1
        scaling = {"rope_scaling": {"type": "linear", "factor": 4.0}} if factor == 4 else {}
        model = new_model(kind, rope_theta=base, **scaling)
        names = list(model.state_dict())
        for _ in range(rng.randint(1, 2)):
            keep_rope_in_float32(model)
        if round_ % 3 == 1:
            model = copy.deepcopy(model)
        if round_ % 3 == 2:
            model = pickle.loads(pickle.dumps(model))
        batch, length = rng.randint(1, 3), rng.choice([1, 5, 300])
        positions = torch.tensor([rng.choices(range(8192), k=length) for _ in range(batch)])
        dtype = rng.choice([torch.bfloat16, torch.float16])
        assert_follows_the_formula(model, positions, dtype, base, factor)
        assert list(model.state_dict()) == names


def test_a_copy_uses_its_own_frequencies():
    model = new_model()
    keep_rope_in_float32(model)
    other = copy.deepcopy(model)
    for rope in ropes(model):
        rope.inv_freq.zero_()
    assert_follows_the_formula(other, torch.arange(600)[None], torch.bfloat16)


def test_training_on_padded_batches_at_late_positions():
    """The reference is the same model in float32, without the workaround."""
    dynamic = {"rope_scaling": {"type": "dynamic", "factor": 2.0}}
    for kind, settings in [("llama", {}), ("llama", dynamic), ("gemma", {})]:
        plain = new_model(kind, initializer_range=0.25, **settings).train()
        model = copy.deepcopy(plain)
        model.gradient_checkpointing_enable()
        keep_rope_in_float32(model)
        ids, mask = torch.randint(3, 32, (2, 24)), torch.ones(2, 24, dtype=torch.long)
        mask[1, 17:] = 0
        inputs = {"input_ids": ids, "attention_mask": mask, "labels": ids, "use_cache": False}
        inputs["position_ids"] = torch.arange(4000, 4024)[None]
        want = plain(**inputs).logits
        assert torch.equal(model(**inputs).logits, want)
        with torch.autocast("cpu", dtype=torch.bfloat16):
            output = model(**inputs)
        output.loss.backward()
        error = (output.logits - want).norm(dim=2) / want.norm(dim=2)
        assert error.median() < 0.05, (kind, error.median())
        assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_a_model_that_is_loaded_in_bfloat16():
    with tempfile.TemporaryDirectory() as folder:
        new_model().save_pretrained(folder)
        model = AutoModelForCausalLM.from_pretrained(folder, torch_dtype=torch.bfloat16)
    keep_rope_in_float32(model)
    assert_follows_the_formula(model, torch.arange(3000)[None], torch.bfloat16)


def test_a_model_that_is_not_affected_gives_the_same_logits():
    model, ids = new_model("mistral"), torch.randint(3, 32, (1, 9))
    want = model(ids).logits
    keep_rope_in_float32(model)
    assert torch.equal(model(ids).logits, want)


def test_rounded_frequencies_and_unknown_models_are_refused():
    assert refuses(lambda: keep_rope_in_float32(torch.nn.Linear(2, 2)))
    assert refuses(lambda: keep_rope_in_float32(new_model().bfloat16()))
    assert refuses(lambda: keep_rope_in_float32(new_model().half()))
    assert refuses(lambda: keep_rope_in_float32(new_model().half().float()))
    model = new_model()
    keep_rope_in_float32(model)
    assert refuses(lambda: model.bfloat16()(torch.tensor([[3, 4]])))


def test_a_conversion_after_the_call_is_refused_only_if_it_rounds():
    rng = random.Random(0)
    dtypes = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    for kind, *route in product(["llama", "gemma"], dtypes, dtypes):
        model = new_model(kind)
        keep_rope_in_float32(model)
        model(torch.tensor([[3, 4]]))  # Gemma computes its frequencies at the first call.
        for dtype in route:
            model.to(dtype)
        if rng.random() < 0.5:
            model = pickle.loads(pickle.dumps(model))
        positions = torch.tensor([rng.choices(range(8192), k=50)])
        if torch.float16 in route or torch.bfloat16 in route:
            assert refuses(partial(ropes(model)[0], torch.zeros(1), positions)), route
        else:
            assert_follows_the_formula(model, positions, torch.bfloat16)


def test_a_model_on_the_meta_device_is_accepted():
    keep_rope_in_float32(new_model().to("meta"))


def test_the_hook_does_not_branch_on_tensor_values():
    """Such a branch would wait for the GPU, and would break `torch.compile(fullgraph=True)`."""
    model = new_model()
    keep_rope_in_float32(model)
    with mock.patch.object(torch.Tensor, "__bool__", side_effect=AssertionError):
        ropes(model)[0](torch.zeros(1), torch.arange(5)[None])
