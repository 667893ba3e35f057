"""Turn a cell's stored outputs into HTML in which nothing from a library can run."""

import base64
import html
import re
from pathlib import Path
from urllib.parse import quote

import nh3

from bugbook.cases.ipynb import Json
from bugbook.system.text import one_line, printable

# Text and tables only: no script, style, form, or address that the browser would fetch.
TAGS = {
    *("table", "caption", "thead", "tbody", "tfoot", "tr", "th", "td"),
    *("p", "div", "span", "br", "ul", "ol", "li", "dl", "dt", "dd"),
    *("pre", "code", "b", "strong", "i", "em", "sub", "sup"),
}
ATTRIBUTES = {"th": {"colspan", "rowspan"}, "td": {"colspan", "rowspan"}}
# The plain form of an object that has none, such as <Figure size 640x480 with 1 Axes>.
PLACEHOLDER = re.compile(r"(<[\w.]+ [^<>]*>)?")


def plain(output: Json) -> str:
    if output["output_type"] == "error":
        return printable(f"{output['ename']}: {output['evalue']}")
    return printable("".join(output.get("text") or output.get("data", {}).get("text/plain", "")))


def render(output: Json, stem: Path, role: str) -> str:
    """The output's HTML. A picture is saved at `stem`, with its suffix added.

    `role` is "failure" or "legend" for text that is sentences, and empty for any other.
    """
    data, text = output.get("data", {}), plain(output)
    if image := _image(output, stem):
        return image + _legend(text)
    markup = "".join(data.get("text/html", ""))
    has_no_text = PLACEHOLDER.fullmatch(text)
    if markup and (has_no_text or ("<table" in markup and role != "failure")):
        cleaned = nh3.clean(markup, tags=TAGS, attributes=ATTRIBUTES)
        return f'<div class="output rich" tabindex="0">{cleaned}</div>'
    if has_no_text:
        text = "".join(data.get("text/markdown", text))
    return box("output", text, role) if text.strip() else ""


def box(kind: str, text: str, role: str = "") -> str:
    """Text as it was printed. Lines that may be aligned scroll sideways; a message wraps."""
    lines = printable(text).rstrip().split("\n")
    shown = []
    for line in lines:
        aligned = line.startswith(" ") if role else len(lines) > 1
        shown.append(html.escape(line) if aligned else f"<span>{html.escape(line)}</span>")
    return f'<pre class="{kind} {role}" tabindex="0">{"&#10;".join(shown)}</pre>'


def _image(output: Json, stem: Path) -> str:
    data, size = output.get("data", {}), ""
    if "image/svg+xml" in data:
        # An SVG's scripts are inert in an <img>, and would run if it were opened as a file.
        svg = "".join(data["image/svg+xml"]).encode(errors="replace")
        source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    elif mime := next((mime for mime in ("image/png", "image/jpeg") if mime in data), None):
        path = stem.with_name(f"{stem.name}.{mime.removeprefix('image/')}")
        path.write_bytes(base64.b64decode("".join(data[mime])))
        source = f"figures/{quote(path.name)}"
        if width := output.get("metadata", {}).get(mime, {}).get("width"):  # A retina figure.
            size = f' width="{html.escape(str(width))}"'
    else:
        return ""
    alt = html.escape(one_line(plain(output) or "A figure", 1500))
    return f'<div class="figure" tabindex="0"><img src="{source}" alt="{alt}"{size}></div>'


def _legend(text: str) -> str:
    """A figure's plain form, where it is a table that says more, as in a timeline of 0.1.0."""
    table, _, remarks = text.strip().partition("\n\n")
    if "\n" not in table:
        return ""
    # As lines that wrap: the last column holds the reasons, and would be off the screen.
    rows = [re.sub(r"  +", " · ", row.strip()) for row in table.splitlines()]
    lines = (f"<p>{html.escape(one_line(line, 1000))}</p>" for line in [*rows, remarks] if line)
    return f'<div class="legend">{"".join(lines)}</div>'
