"""Draw a timeline. It is a PNG, which every notebook viewer shows, and reads at phone width.

Neighbours that behaved alike are one block, so every boundary has both its releases on show.
"""

import base64
import io
from collections.abc import Mapping
from itertools import groupby

from IPython.display import publish_display_data
from PIL import Image, ImageDraw, ImageFont

from bugbook.trials.verdicts import BAD, GOOD, SKIP

# Fill, ink and words. Colour-blind readers have the words, and blue against orange.
STYLES = {
    GOOD: ("#0072b2", "white", "good"),
    BAD: ("#b84a00", "white", "bad"),
    SKIP: ("#666666", "white", "cannot tell"),
    "": ("#e6e6e6", "#333333", "not run"),
}
SCALE = 2  # Pixels to a point, for sharp text.
WIDTH, ROW, GAP, PADDING = 520, 52, 4, 10


def show(package: str, outcomes: Mapping[str, str]) -> None:
    """`outcomes` has every release, from old to new, with "" for one that was not run."""
    blocks = _blocks(outcomes)
    described = "; ".join(f"{versions}: {words}" for _, versions, words in blocks)
    alt = f"Releases of {package}. {described}."
    data = {"image/png": base64.b64encode(_png(package, blocks)).decode(), "text/plain": alt}
    publish_display_data(data, {"image/png": {"alt": alt, "width": WIDTH}})


def _png(package: str, blocks: list[tuple[str, str, str]]) -> bytes:
    large, small = (ImageFont.load_default(size * SCALE) for size in (17, 14))
    placed, x, y = [], GAP, 30
    for outcome, versions, words in blocks:
        width = int(max(large.getlength(versions), small.getlength(words))) // SCALE + 2 * PADDING
        if x + width > WIDTH - GAP and x > GAP:
            x, y = GAP, y + ROW + GAP
        placed.append((x, y, width, outcome, versions, words))
        x += width + GAP
    image = Image.new("RGB", (WIDTH * SCALE, (y + ROW + GAP) * SCALE), "white")
    draw = ImageDraw.Draw(image)
    draw.text((GAP * SCALE, GAP * SCALE), f"{package}, from old to new", "black", large)
    for x, y, width, outcome, versions, words in placed:
        fill, ink, _ = STYLES[outcome]
        draw.rounded_rectangle([SCALE * n for n in (x, y, x + width, y + ROW)], 4 * SCALE, fill)
        middle = (x + width / 2) * SCALE
        draw.text((middle, (y + 17) * SCALE), versions, ink, large, anchor="mm")
        draw.text((middle, (y + 38) * SCALE), words, ink, small, anchor="mm")
    file = io.BytesIO()
    image.quantize(64).save(file, "png")
    return file.getvalue()


def _blocks(outcomes: Mapping[str, str]) -> list[tuple[str, str, str]]:
    """Outcome, releases and words for each."""
    blocks = []
    for outcome, group in groupby(outcomes, outcomes.__getitem__):
        versions = list(group)
        count = f" ({len(versions)})" if len(versions) > 1 else ""
        ends = " to ".join(dict.fromkeys([versions[0], versions[-1]]))
        blocks.append((outcome, ends, STYLES[outcome][2] + count))
    return blocks
