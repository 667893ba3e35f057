"""Show what a pinned kernel writes in the notebook's cell, and carry back what the reader types."""

import getpass
import json
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TextIO

from IPython.core.getipython import get_ipython
from IPython.display import clear_output, publish_display_data

from bugbook.kernel.client import Audience, Kernel, Reply
from bugbook.notebook.cells import Cell


class Output(Audience):
    """One kernel's part of a cell's output, with secrets and the machine's paths masked."""

    def __init__(self, cell: Cell, heading: str, kernel: Kernel) -> None:
        self.attended = _someone_can_type()
        self._alt, self._heading, self._kernel = cell.alt, heading, kernel
        # What a crash writes is full of addresses, so it is shown only if it was a surprise.
        self._quiet = cell.quiet or bool(cell.fails)
        self._mid_line = False
        self._last_stream: TextIO | None = None
        self.withheld = ""

    def mask(self, text: str) -> str:
        return self._kernel.mask(text)

    def out(self, text: str) -> None:
        text, self._heading = self._heading + text, ""
        if text:
            self._write(sys.stdout, text)
            self._mid_line = not text.endswith("\n")

    def say(self, text: str) -> None:
        """Write whole lines, whatever was printed before."""
        self.end_line()
        self.out(text + "\n")

    def end_line(self) -> None:
        if self._mid_line:
            self.out("\n")

    def err(self, text: str) -> None:
        if self._quiet:
            self.withheld = (self.withheld + text)[-3000:]
        else:
            self.own_err(text)

    def own_err(self, text: str) -> None:
        if text:
            self.out("")
            self._write(sys.stderr, text)

    def _write(self, stream: TextIO, text: str) -> None:
        if self._last_stream and self._last_stream is not stream:
            self._last_stream.flush()  # Jupyter sends each stream in batches, and loses the order.
        self._last_stream = stream
        stream.write(text)

    def display(self, data: dict[str, str], **options: Any) -> None:
        if list(data) == ["text/plain"] and not options.get("transient"):
            self.say(data["text/plain"])  # In one block with its heading and what was printed.
            return
        self.out("")
        forms: dict[str, Any] = dict(data)
        for mime in data:
            if mime.endswith("json"):
                with suppress(ValueError):  # Masking may have spoilt it.
                    forms[mime] = json.loads(forms.pop(mime))
            elif mime in ("image/png", "image/jpeg"):
                forms["text/plain"] = alt = self._alt or "A figure"
                options["metadata"].setdefault(mime, {})["alt"] = alt
        publish_display_data(forms, **options)

    def clear(self, wait: bool) -> None:
        clear_output(wait)

    def input(self, prompt: str, password: bool) -> str:
        if not self.attended:
            raise EOFError
        self.out("")
        with on_interrupt(signal.default_int_handler):
            return getpass.getpass(prompt) if password else input(prompt)


class Waiting(Audience):
    """Listens to a kernel from a thread, and keeps its output until its turn comes to be shown.

    A kernel that no one listens to stalls on its full pipes, and its time limit would not run.
    """

    def __init__(self, kernel: Kernel, timeout: float, output: Output) -> None:
        self.attended, self._output = output.attended, output
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._reply: Future[Reply] = Future()
        threading.Thread(target=self._listen, args=(kernel, timeout), daemon=True).start()

    def take_turn(self) -> Reply:
        """Show what has come and what still comes, until the code ends."""
        while call := self._calls.get():
            call()
        return self._reply.result()

    def mask(self, text: str) -> str:
        return self._output.mask(text)

    def out(self, text: str) -> None:
        self._calls.put(partial(self._output.out, text))

    def err(self, text: str) -> None:
        self._calls.put(partial(self._output.err, text))

    def own_err(self, text: str) -> None:
        self._calls.put(partial(self._output.own_err, text))

    def display(self, data: dict[str, str], **options: Any) -> None:
        self._calls.put(partial(self._output.display, data, **options))

    def clear(self, wait: bool) -> None:
        """Clearing the cell would take the other environments' output with it."""

    def input(self, prompt: str, password: bool) -> str:
        typed: Future[str] = Future()
        self._calls.put(partial(_settle, typed, partial(self._output.input, prompt, password)))
        return typed.result()

    def _listen(self, kernel: Kernel, timeout: float) -> None:
        _settle(self._reply, partial(kernel.wait, timeout, self))
        self._calls.put(None)


@contextmanager
def on_interrupt(handler: Callable[[int, Any], object]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # As in Jupyter's subshells.
        yield
        return
    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def _settle(future: Future[Any], work: Callable[[], object]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


def _someone_can_type() -> bool:
    """Each request from Jupyter says so. Those of papermill and nbval say no."""
    shell = get_ipython()
    if shell and hasattr(shell, "get_parent"):
        return bool(shell.get_parent().get("content", {}).get("allow_stdin"))
    return sys.stdin.isatty()
