"""The one way to run code in an environment: a kernel process, driven over private pipes.

Failures and output come back raw, so that they can be judged. Whoever shows or stores them masks
them first, with `Kernel.mask`.
"""

import json
import os
import select
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bugbook.kernel.failures import HANG, Failure, Frame, death
from bugbook.kernel.streams import TAIL, Stream
from bugbook.system import cache, variables
from bugbook.system.errors import BugbookError
from bugbook.system.hardware import CPU, Device
from bugbook.system.processes import Child
from bugbook.system.secrets import redact

PROGRAM = cache.PACKAGE / "inside/kernel.py"
SETTINGS = {"MPLBACKEND": "agg", "PYTHONIOENCODING": "utf-8:backslashreplace"}
DISPLAY_LIMIT = 20_000_000  # Characters of figures and values shown per cell.
START = 120  # Seconds that a kernel has to take up a request.
BINARY = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")  # In base64.
GRACE = 10  # Seconds that interrupted code has to stop before its kernel is ended.


@dataclass(frozen=True)
class Request:
    """Code to run, as a cell unless `script` is given.

    A cell is plain Python. With `ipython=True` it is a notebook's cell: it may use magics,
    `!command`, `name?`, top-level `await`, `input()` and the debugger. IPython itself is fetched
    and loaded only when a cell first needs it, on time that is not the cell's. A command that would
    install packages fails as `PinnedEnvironment`. Probes never set this.
    """

    code: str = ""
    script: str = ""  # The file that `code` came from, if it is to run as under `python FILE`.
    take: Mapping[str, Any] = field(default_factory=dict)
    give: Sequence[str] = ()
    arguments: Sequence[str] = ()  # The script's.
    ipython: bool = False
    check: str = ""  # Makes the cell an attempt at an exercise, which this code then checks.
    name: str = ""  # What tracebacks call the cell, if not "cell" and later "earlier cell".
    own_stderr: bool = False  # What the cell's own code prints there goes to `Audience.own_err`.
    query: Mapping[str, Any] = field(default_factory=dict)  # See `look_up` in inside/shell.py.


@dataclass(frozen=True)
class Reply:
    failure: Failure | None
    given: Mapping[str, Any] = field(default_factory=dict)
    causes: Sequence[Failure] = ()  # What led to the failure, the nearest first.
    notes: str = ""  # From the exception's `add_note`.
    # These two come only with `ipython`: the kernel's variables, and the failing function's.
    names: Sequence[str] = ()
    locals: Sequence[str] = ()


class Audience:
    """Receives a cell's output as it comes. This one drops it, and has no one to type."""

    attended = False

    def mask(self, text: str) -> str:
        """Applied to the output before it is cut to length and passed on."""
        return text

    def out(self, text: str) -> None: ...

    def err(self, text: str) -> None: ...

    def own_err(self, text: str) -> None: ...

    def display(self, data: dict[str, str], **options: Any) -> None:
        """`data` is text by MIME type. `options` are those of IPython's `publish_display_data`."""

    def clear(self, wait: bool) -> None: ...

    def has_moved_on(self) -> bool:
        """Whether the code has begun another step since the last call, which restarts the clock."""
        return False

    def input(self, prompt: str, password: bool) -> str:
        """What the reader types. May raise EOFError or KeyboardInterrupt for the code to get."""
        raise EOFError


class Kernel:
    def __init__(
        self, python: Path, env: dict[str, str], device: Device = CPU, cwd: Path | None = None
    ) -> None:
        theirs, requests = os.pipe()
        replies, answers = os.pipe()
        self._requests = os.fdopen(requests, "wb", buffering=0)
        env = variables.on_device(env, device) | SETTINGS | {"BUGBOOK_DEVICE": device.kind}
        command = [str(python), "-u", str(PROGRAM), str(theirs), str(answers)]
        with os.fdopen(theirs), os.fdopen(answers, "w"):
            self._child = Child(command, env, pass_fds=(theirs, answers), cwd=cwd)
        process = self._child.process
        assert process.stdout and process.stderr
        self._pipes = (process.stdout, process.stderr, os.fdopen(replies, "rb"))
        for pipe in self._pipes:
            os.set_blocking(pipe.fileno(), False)
        self._python, self.scratch = python, os.path.realpath(self._child.scratch)
        self._places = {str(cache.PACKAGE): "bugbook"}
        self._places |= {self._child.scratch: "<tmp>", str(python.parents[1]): "<env>"}
        self._pid, self._unread, self._interrupted = 0, b"", 0.0
        self._stderr = b""  # The end of what the current request has written there.
        self._shown = 0
        self._begun = False  # A death or a hang before the code begins is not the code's doing.

    @property
    def stopped(self) -> bool:
        return self._pipes[0].closed

    def exit_code(self) -> int | None:
        return self._child.process.poll()

    def submit(self, request: Request) -> None:
        """Start running `request`. Call `wait` before submitting another."""
        self._interrupted, self._begun, self._stderr, self._shown = 0.0, False, b"", 0
        self._send(asdict(request))

    def run(self, request: Request, timeout: float) -> Reply:
        self.submit(request)
        return self.wait(timeout)

    def hang_up(self) -> None:
        """Have the kernel begin to shut down, without waiting for it."""
        self._requests.close()

    def finish(self, timeout: float, audience: Audience | None = None) -> Failure | None:
        """Let the interpreter shut down as usual: join threads, run atexit and flush files.

        Returns the crash or hang that this came to, if any. The kernel is stopped afterwards.
        """
        if self.stopped:
            return None
        self._begun = True
        self.hang_up()
        failure = self.wait(timeout, audience).failure
        return None if self.exit_code() == 0 else failure

    def interrupt(self) -> None:
        """Raise KeyboardInterrupt in the code. Asked twice, end the kernel."""
        if self._interrupted:
            self._child.stop()
        else:
            self._interrupted = time.monotonic()
            self._child.process.send_signal(signal.SIGINT)

    def stop(self) -> int:
        code = self._child.stop()
        for pipe in (self._requests, *self._pipes):
            pipe.close()
        return code

    def wait(self, timeout: float, audience: Audience | None = None) -> Reply:
        """Pass output on until the code ends, dies, or has had `timeout` seconds."""
        audience = audience or Audience()
        shows = (audience.out, audience.err, audience.own_err)
        streams = [Stream(show, audience.mask) for show in shows]
        try:
            return self._listen(timeout, audience, *streams)
        finally:
            for stream in streams:
                stream.close()

    def mask(self, text: str) -> str:
        """`text` without secrets, and without the paths that are particular to this kernel."""
        for place, standin in self._places.items():
            text = text.replace(place, standin) if len(place) > 8 else text
        return redact(text)

    def _listen(
        self, timeout: float, audience: Audience, out: Stream, err: Stream, own_err: Stream
    ) -> Reply:
        open_pipes = list(self._pipes)
        started, starved = time.monotonic(), self._starved()
        while True:
            code = self.exit_code()
            if code is None:
                select.select(open_pipes, [], [], 0.05 if open_pipes else 0.001)
            # Replies first: the output that came before a reply is then certain to be there.
            *messages, self._unread = (self._unread + self._read(2, open_pipes)).split(b"\n")
            printed, written = self._read(0, open_pipes), self._read(1, open_pipes)
            # Two pipes do not say which was first. Finish a line, such as a progress bar's.
            pieces = [(out, printed), (err, written)]
            for stream, data in pieces[::-1] if self._stderr[-1:].strip(b"\n") else pieces:
                stream.feed(data)
            self._stderr = (self._stderr + written)[-TAIL:]
            for message in _decoded(messages):
                self._pid = message.get("pid", self._pid)
                if "done" in message:
                    return _reply(message)
                if "stderr" in message:
                    own_err.feed(written := cache.as_bytes(message["stderr"]))
                    self._stderr = (self._stderr + written)[-TAIL:]
                if "number" in message or "display" in message:
                    answer = self._answer(message, audience)
                    if "number" in message:
                        self._send({"number": message["number"], "answer": answer})
                self._begun = "begun" in message or (self._begun and "overlay" not in message)
                if message.keys() & {"begun", "prompt", "overlay"}:  # The clock starts anew.
                    started, starved = time.monotonic(), self._starved()
                    self._interrupted = self._interrupted and started
            if code is not None:
                if not self._pid:
                    self.stop()
                    said = self.mask(self._last_words()).strip()[-300:]
                    raise BugbookError(f"Python did not start: {said}")
                return self._end(death(code, self._last_words()))
            if audience.has_moved_on():
                started, starved = time.monotonic(), self._starved()
            now = time.monotonic()
            if self._interrupted and now > self._interrupted + GRACE:
                self._child.stop()
            # Time spent waiting for a CPU does not count, so a busy machine makes no hangs.
            limit = timeout if self._begun else START
            if now - started > limit and now - started - (self._starved() - starved) > limit:
                said = f"TIMEOUT after {limit:g} s"
                return self._end(Failure(HANG, said, stderr=self._last_words()))

    def _last_words(self) -> str:
        return self._stderr.decode(errors="backslashreplace")

    def _end(self, failure: Failure) -> Reply:
        self.stop()
        lost = f"the kernel died between cells ({failure}). Run this one again to get a new kernel."
        return Reply(failure if self._begun else Failure("KernelLost", lost))

    def _read(self, index: int, open_pipes: list[Any]) -> bytes:
        pipe = self._pipes[index]
        try:
            data = os.read(pipe.fileno(), 1 << 20)  # More than a pipe holds, so this empties it.
        except BlockingIOError:
            return b""
        if not data and pipe in open_pipes:
            open_pipes.remove(pipe)
        return data

    def _answer(self, question: dict[str, Any], audience: Audience) -> Any:
        if "display" in question:
            self._display(question["display"], question["options"], audience)
        elif "clear" in question:
            self._shown = 0
            audience.clear(question["clear"])
        elif "attended" in question:
            return audience.attended
        elif "prompt" in question:
            try:
                return audience.input(audience.mask(question["prompt"]), question["password"])
            except (EOFError, KeyboardInterrupt) as stop:
                return None if isinstance(stop, EOFError) else False
        elif "overlay" in question:
            from bugbook.kernel import overlay

            return overlay.offer(self._python, question["overlay"])
        return None

    def _display(self, data: dict[str, str], options: dict[str, Any], audience: Audience) -> None:
        before = self._shown
        self._shown += 0 if options.get("update") else 1000 + sum(map(len, data.values()))
        if self._shown <= DISPLAY_LIMIT:
            masked = {k: v if k in BINARY else audience.mask(v) for k, v in data.items()}
            audience.display(masked, **options)
        elif before <= DISPLAY_LIMIT:
            audience.out("[output cut: too many figures and values]\n")

    def _send(self, message: Mapping[str, Any]) -> None:
        with suppress(BrokenPipeError):  # `wait` reports the death.
            self._requests.write(json.dumps(message).encode() + b"\n")

    def _starved(self) -> float:
        """Seconds that the kernel has been ready to run without getting a CPU (Linux only)."""
        try:
            return int(Path(f"/proc/{self._pid}/schedstat").read_text().split()[1]) / 1e9
        except OSError:
            return 0.0


def _decoded(lines: Sequence[bytes]) -> Iterator[dict[str, Any]]:
    for line in filter(None, lines):
        with suppress(ValueError):  # An interrupt can cut a message short.
            yield json.loads(line)


def _failure(found: dict[str, Any]) -> Failure:
    frames = tuple(Frame(*each) for each in found["frames"])
    return Failure(found["name"], found["message"], frames, bases=tuple(found["bases"]))


def _reply(message: dict[str, Any]) -> Reply:
    described = message.get("failures", [])
    failures = list(map(_failure, described))
    return Reply(
        failures[0] if failures else None,
        message["done"],
        causes=failures[1:],
        notes=described[0]["notes"] if described else "",
        names=message.get("names", ()),
        locals=message.get("locals", ()),
    )
