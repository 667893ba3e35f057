"""`resize_like_pil` against Pillow, which resizes each plane on its own."""

import pickle
import random

import numpy as np
import torch
import torchvision
from PIL import Image
from workaround import resize_like_pil

RELEASES = [
    "broken",
    "fixed",
    {"requirements": ["torchvision==0.9.1"]},
]
VERSION = tuple(int(part) for part in torchvision.__version__.split(".")[:2])
HAS_ANTIALIAS = VERSION >= (0, 10)
TOLERANCES = {
    torch.float32: 0.01,
    torch.float64: 0.01,
    torch.float16: 0.2,
    torch.bfloat16: 1,
    torch.uint8: 0.51,
    torch.int32: 0.51,
}


def by_pillow(image, height, width):
    planes = image.detach().float().reshape(-1, *image.shape[-2:]).contiguous().numpy()
    resized = [Image.fromarray(plane).resize((width, height), Image.BILINEAR) for plane in planes]
    return np.float32([np.asarray(each) for each in resized]).reshape(
        *image.shape[:-2], height, width
    )


def refuses(*arguments):
    try:
        resize_like_pil(*arguments)
    except ValueError:
        return True
    return False


def test_shapes_types_and_layouts():
    rng = random.Random(0)
    torch.manual_seed(0)
    sides = [1, 1, 2, 3, 8, 17, 64, 101]
    for _ in range(500):
        batch = rng.choice([(), (1,), (3,), (2, 3), (1, 4), (2, 2, 3), (0, 3)])
        rows, columns, height, width = rng.choices(sides, k=4)
        dtype = rng.choice(list(TOLERANCES))
        image = (255 * torch.rand(*batch, rows, 2 * columns)).to(dtype)[..., ::2]
        layout = rng.choice(["strided", "contiguous", "transposed", "channels last"])
        if layout == "contiguous":
            image = image.contiguous()
        elif layout == "transposed":
            image = image.transpose(-1, -2).contiguous().transpose(-1, -2)
        elif layout == "channels last" and image.ndim == 4:
            image = image.contiguous(memory_format=torch.channels_last)
        size = rng.choice([(height, width), [height, width], torch.Size([height, width])])
        if rng.random() < 0.2:
            short = min(height, 17)
            size = rng.choice([short, [short], np.int64(short)])
            height, width = (short * side // min(rows, columns) for side in (rows, columns))
        if not HAS_ANTIALIAS:
            assert refuses(image, size)
            continue
        before = image.clone()
        got = resize_like_pil(image, size)
        where = image.shape, size, dtype, layout
        assert got.dtype == dtype and got.shape == (*batch, height, width), where
        expected = by_pillow(image, height, width)
        assert np.allclose(got.float().numpy(), expected, rtol=0, atol=TOLERANCES[dtype]), where
        assert torch.equal(image.float(), before.float())


def test_uint8_is_within_one_level_and_pil_images_pass_through():
    rng = np.random.default_rng(1)
    resize = pickle.loads(pickle.dumps(resize_like_pil))
    for _ in range(50):
        rows, columns, height, width = rng.integers(1, 90, 4).tolist()
        pixels = rng.integers(0, 256, (rows, columns, 3), np.uint8)
        expected = np.asarray(Image.fromarray(pixels).resize((width, height), Image.BILINEAR))
        assert np.array_equal(resize(Image.fromarray(pixels), (height, width)), expected)
        if HAS_ANTIALIAS:
            got = resize(torch.from_numpy(pixels).permute(2, 0, 1), (height, width))
            assert np.abs(got.permute(1, 2, 0).numpy().astype(int) - expected).max() <= 1


def test_nan_stays_local():
    if HAS_ANTIALIAS:
        image = torch.rand(2, 64, 64)
        image[0, 20, 43] = float("nan")
        got = resize_like_pil(image, (8, 8)).numpy()
        assert np.allclose(got, by_pillow(image, 8, 8), atol=1e-4, equal_nan=True)


def test_the_gradient_is_right_or_refused():
    for size in [(4, 3), (5, 1), (12, 12)]:
        image = torch.rand(2, 9, 8, dtype=torch.float64, requires_grad=True)
        if refuses(image, size):
            assert VERSION < (0, 13)
        else:
            assert torch.autograd.gradcheck(resize_like_pil, (image, size))
        with torch.no_grad():
            assert refuses(image, size) != HAS_ANTIALIAS


def test_refusals():
    assert refuses(torch.ones(1, 8, 8, dtype=torch.bool), (2, 2))
    assert refuses(torch.ones(8), (2, 2))
    assert refuses(torch.ones(1, 8, 8), (2, 2, 2))
    assert refuses(np.ones((8, 8), np.float32), (2, 2))
    assert refuses(torch.ones(3, 0, 8), (2, 2))
    assert refuses(torch.ones(3, 8, 8), (0, 2))
