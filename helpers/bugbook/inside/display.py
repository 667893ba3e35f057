"""Show values and matplotlib's figures in the notebook, in the forms that they offer."""

from __future__ import annotations

import io
import json
import os
import sys
from binascii import b2a_base64
from contextlib import contextmanager

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

    from .kernel import Server

TEXT_LIMIT = 50_000
SIZE_LIMIT = 5_000_000
WIDTH = 79  # As in Jupyter.
STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
FORMS = {
    "html": "text/html",
    "markdown": "text/markdown",
    "latex": "text/latex",
    "json": "application/json",
    "svg": "image/svg+xml",
    "png": "image/png",
    "jpeg": "image/jpeg",
}
WIDGET = "application/vnd.jupyter.widget-view+json"  # It would need a channel back to its kernel.


class Display:
    """The `display` function of a cell."""

    def __init__(self, kernel: Server, load_ipython: Callable[[], object]) -> None:
        self._kernel, self._load_ipython = kernel, load_ipython
        self.of_ipython: Any = None  # IPython's own function, once that is loaded.

    def __call__(self, *values: object, **options: Any) -> Any:
        """Show each value in the notebook, in its richest form."""
        if options:
            self._load_ipython()
            return self.of_ipython(*values, **options)
        for value in values:
            if self.of_ipython and hasattr(type(value), "_ipython_display_"):
                self.of_ipython(value)
            elif isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ())):
                self._figure(value)
            else:
                self.publish(*forms(value))
        return None

    def publish(self, data: dict[str, Any], metadata: dict[str, Any], **options: Any) -> None:
        texts = {mime: as_text(mime, form) for mime, form in data.items() if mime != WIDGET}
        if "text/plain" in texts:  # Name IPython's own objects as Jupyter does: see overlay.py.
            texts["text/plain"] = texts["text/plain"].replace("<_bugbook_overlay.", "<")
        if sum(map(len, texts.values())) > SIZE_LIMIT:
            texts = {"text/plain": f"[not shown: more than {SIZE_LIMIT:,} bytes]"}
        if self._kernel.forked:
            print(texts.get("text/plain", ""))
        # As a question, so that what is printed later is also shown later.
        self._kernel.ask(display=texts, options={"metadata": metadata, **options})

    def figures(self) -> None:
        """Show and close every open figure."""
        pyplot = sys.modules.get("matplotlib.pyplot")
        while pyplot and pyplot.get_fignums():
            self._figure(pyplot.figure(pyplot.get_fignums()[0]))

    def take_over_show(self) -> None:
        """Have `plt.show()` draw at once, as it does in a notebook."""
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot and getattr(pyplot.show, "__module__", "") == pyplot.__name__:
            vars(pyplot).update(show=lambda *_, **__: self.figures())

    @contextmanager
    def own_stderr(self, wanted: bool) -> Iterator[None]:
        """Send what the reader's code prints to standard error apart from what libraries do."""
        stream = sys.__stderr__
        if not wanted or not stream:
            yield
            return
        plain_write = stream.write

        def write(text: str) -> int:
            if not isinstance(text, str) or not self._is_own(sys._getframe(1)):
                return plain_write(text)
            if self._kernel.forked:  # It has no channel of its own.
                print(text, end="", flush=True)
            self._kernel.ask(stderr=text)
            return len(text)

        vars(stream).update(write=write)
        try:
            yield
        finally:
            vars(stream).pop("write", None)

    def _is_own(self, frame: Any) -> bool:
        """Whether a cell prints this, itself or through a module such as logging."""
        while frame and is_standard(frame.f_code.co_filename):
            if str(frame.f_globals.get("__name__")).endswith("warnings"):
                return False  # A compiled library warns in its caller's name.
            frame = frame.f_back
        return bool(frame) and frame.f_code.co_filename in self._kernel.own_files

    def _figure(self, figure: Any) -> None:
        png, pyplot = io.BytesIO(), sys.modules.get("matplotlib.pyplot")
        if pyplot:
            pyplot.close(figure)
        figure.savefig(png, format="png", bbox_inches="tight")
        self.publish({"image/png": png.getvalue()}, {})


def forms(value: object) -> tuple[dict[str, Any], dict[str, Any]]:
    """The value's forms by MIME type, and their metadata."""
    bundle, metadata = call(value, "_repr_mimebundle_", include=None, exclude=None)
    data = dict(bundle) if isinstance(bundle, dict) else {}
    for name, mime in FORMS.items():
        if mime not in data and not (name == "jpeg" and "image/png" in data):
            form, about = call(value, f"_repr_{name}_")
            if isinstance(form, (dict, list) if name == "json" else (str, bytes)):
                data[mime] = form
                metadata.update({mime: about} if about else {})
    if "text/plain" not in data:
        data["text/plain"] = pretty(value)
    return data, metadata


def pretty(value: object) -> str:
    """The value's repr. A container that is wider than a line is laid out by its nesting."""
    text = repr(value)
    if len(text) > TEXT_LIMIT:
        return text[:TEXT_LIMIT] + "…"
    if len(text) <= WIDTH or isinstance(value, (str, bytes, bytearray)):
        return text
    from pprint import pformat

    in_order: Any = {"sort_dicts": False} if sys.version_info >= (3, 8) else {}
    return pformat(value, width=WIDTH, compact=True, **in_order)


def is_standard(file: str) -> bool:
    return file.startswith(STANDARD_LIBRARY) and "site-packages" not in file


def call(value: object, method: str, **arguments: object) -> tuple[Any, dict[str, Any]]:
    """What a method returns, as a form and its metadata."""
    # Look on the class: a mock or a proxy claims to have every method.
    if not callable(getattr(type(value), method, None)):
        return None, {}
    try:
        result = getattr(value, method)(**arguments)
    except Exception as error:
        if not isinstance(error, NotImplementedError):
            print(f"{type(value).__name__}.{method} failed: {error!r}", file=sys.stderr)
        return None, {}
    return (result[0], dict(result[1] or {})) if isinstance(result, tuple) else (result, {})


def as_text(mime: str, form: Any) -> str:
    if mime.endswith("json"):
        return json.dumps(form, default=repr)
    if not isinstance(form, bytes):
        return str(form)
    is_text = mime.startswith("text/") or mime.endswith("xml")
    return (form if is_text else b2a_base64(form, newline=False)).decode(errors="replace")
