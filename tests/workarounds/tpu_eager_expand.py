"""`mended_for_xla` gives the results of plain PyTorch on the CPU, in eager and in lazy mode."""

import copy
import os
import random

import torch
import torch_xla.core.xla_model as xm
import torch_xla.debug.profiler as profiler
import transformers
from torch_xla import _XLAC
from torch_xla.experimental import eager_mode_context
from workaround import mended_for_xla

RELEASES = [
    "broken",
    "fixed",
    # Here deformable attention is a class, and no longer a function.
    {"requirements": ["torch_xla==2.4.0", "transformers==4.51.3"], "as_of": "2025-04-15"},
]
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
XLA = xm.xla_device()


def small_model(seed, **options):
    torch.manual_seed(seed)
    text = {"vocab_size": 1030, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    vision = transformers.SwinConfig(
        embed_dim=16, depths=[1, 1], num_heads=[1, 1], window_size=2, out_indices=[2]
    )
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "num_feature_levels": 1}
    config = transformers.GroundingDinoConfig(
        backbone_config=vision,
        text_config=text,
        num_queries=3,
        max_text_len=12,
        disable_custom_kernels=True,
        **{**sizes, **options},
    )
    return transformers.GroundingDinoForObjectDetection(config).eval()


def random_inputs(rng, batch):
    """Texts of one or two phrases, padded to one length, and images of which the last is padded."""
    texts = []
    for _ in range(batch):
        ids = [101]
        for _ in range(rng.randint(1, 2)):
            ids += [rng.randint(200, 900) for _ in range(rng.randint(1, 3))] + [1012]
        texts.append(torch.tensor([*ids, 102]))
    input_ids = torch.nn.utils.rnn.pad_sequence(texts, batch_first=True)
    height, width = rng.choice([32, 48]), rng.choice([48, 64])
    pixel_mask = torch.ones(batch, height, width, dtype=torch.long)
    pixel_mask[-1, :, -8:] = 0
    return {
        "input_ids": input_ids,
        "attention_mask": (input_ids != 0).long(),
        "pixel_values": torch.randn(batch, 3, height, width),
        "pixel_mask": pixel_mask,
    }


def test_grounding_dino_matches_the_cpu():
    rng = random.Random(0)
    # Learned position embeddings call `arange` outside the function that fails in the report.
    for batch, modes, options in [
        (2, [True, False], {"num_feature_levels": 2}),
        (1, [True], {"position_embedding_type": "learned"}),
    ]:
        model, inputs = small_model(batch, **options), random_inputs(rng, batch)
        with torch.no_grad():
            expected = model(**inputs)
            for eager in modes:
                moved = copy.deepcopy(model).to(XLA)
                with eager_mode_context(eager), mended_for_xla():
                    output = moved(**{name: value.to(XLA) for name, value in inputs.items()})
                for name in ("last_hidden_state", "logits", "pred_boxes"):
                    got = output[name].cpu()
                    torch.testing.assert_close(got, expected[name], atol=1e-3, rtol=1e-3)


def test_eye_and_arange_match_the_cpu_however_they_are_called():
    rng = random.Random(1)
    calls = [
        lambda n, dtype, device: torch.eye(n, dtype=dtype, device=device),
        lambda n, dtype, device: torch.eye(n, 2, dtype=dtype, device=device),
        lambda n, dtype, device: torch.eye(n, out=torch.empty(0, dtype=dtype, device=device)),
        lambda n, dtype, device: torch.arange(n, dtype=dtype, device=device),
        lambda n, dtype, device: torch.arange(0, dtype=dtype, device=device),
        lambda n, dtype, device: torch.arange(start=n, end=-3, step=-2, device=device),
        lambda n, dtype, device: torch.arange(torch.tensor(n).to(device), device=device),
    ]
    uses = [
        lambda tensor: tensor.bool(),
        lambda tensor: tensor.float(),
        torch.zeros_like,
        lambda tensor: tensor.add_(1)[None].float(),
        lambda tensor: tensor[1:].flatten(),
    ]
    for call in calls:
        for use in uses:
            n, dtype = rng.randint(1, 4), rng.choice([torch.float32, torch.bfloat16, torch.int64])
            with eager_mode_context(rng.random() < 0.8), mended_for_xla():
                got = use(call(n, dtype, XLA))
                shape = got.shape
            expected = use(call(n, dtype, "cpu"))
            assert shape == expected.shape
            torch.testing.assert_close(got.cpu(), expected)


def test_gradients_match_the_cpu_and_the_graph_does_not_grow():
    def gradient(image, grid, sizes):
        image = image.clone().requires_grad_()
        features = image
        for _ in range(4):
            sampled = torch.nn.functional.grid_sample(features, grid, align_corners=False)
            features = features.sin() + sampled * torch.arange(3, device=image.device).float()
            if image.is_xla:
                sizes.append(_XLAC._get_xla_tensors_text([features]).count(" = "))
        features.sum().backward()
        return image.grad.cpu()

    torch.manual_seed(2)
    image, grid = torch.randn(2, 1, 3, 3), torch.rand(2, 3, 3, 2) * 2 - 1
    for eager in (True, False):
        sizes = []
        with eager_mode_context(eager), mended_for_xla(), profiler.Trace("step"):
            got = gradient(image.to(XLA), grid.to(XLA), sizes)
        torch.testing.assert_close(got, gradient(image, grid, []), atol=1e-4, rtol=1e-4)
        assert max(sizes) == sizes[0]


def test_it_works_as_a_decorator_and_on_other_devices():
    @mended_for_xla()
    def shape_on(device):
        with torch.device(device):
            return torch.eye(2).shape, torch.arange(0).shape

    with eager_mode_context(True):
        for device in ("cpu", "meta", XLA):
            assert shape_on(device) == ((2, 2), (0,))


def test_one_block_inside_another_does_not_hang():
    with eager_mode_context(True), mended_for_xla(), mended_for_xla():
        assert torch.eye(2, device=XLA).shape == (2, 2)
