"""The kernel: runs cells and scripts in any Python from 3.7 on, with nothing installed for it.

Usage: kernel.py REQUESTS REPLIES, two inherited pipes that carry a JSON object a line. Standard
output and error are pipes too, so what native code writes arrives like everything else.

A script needs this file alone. What cells need is in the files beside it, loaded on first use.
"""

from __future__ import annotations

import sys

AT_START = set(sys.modules)  # What `python SCRIPT` would have loaded as well.

import faulthandler
import json
import linecache
import os
import signal
from _thread import allocate_lock, get_ident
from contextlib import suppress
from types import FrameType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HERE = os.path.dirname(__file__)
PACKAGE = "_bugbook"  # The name under which this folder's modules are imported.
TEXT_LIMIT = 50_000


class Server:
    """Answers the requests of `Kernel` in kernel/client.py."""

    def __init__(self, requests: int, replies: int) -> None:
        os.set_inheritable(requests, False)
        os.set_inheritable(replies, False)
        self.requests, self.replies = os.fdopen(requests, "rb"), os.fdopen(replies, "wb")
        self.pid, self.thread, self.sending = os.getpid(), get_ident(), allocate_lock()
        self.on_interrupt: Any = signal.default_int_handler
        self.main = sys.modules["__main__"] = ModuleType("__main__")
        self.own_files: dict[str, str] = {}  # A script, or cells with their names in tracebacks.
        self.hidden: tuple[str, ...] = (HERE + os.sep, "<frozen")  # Left out of tracebacks.
        self.cells: Any = None  # From cells.py, once a cell has run.
        self.current = ""  # The file name of the cell that is running, or ran last.
        self.questions = 0

    def serve(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        self.send({"pid": self.pid})
        for line in self.requests:
            request = json.loads(line)
            if "answer" not in request:  # Left over from a question that was interrupted.
                self.send({"begun": True})
                self.send(self.reply_to(request))

    def reply_to(self, request: dict[str, Any]) -> dict[str, Any]:
        reply: dict[str, Any] = {"done": {}}
        try:
            try:
                signal.signal(signal.SIGINT, self.on_interrupt)
                reply["done"] = json.loads(json.dumps(self.run(request)))
            finally:
                self.on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        except BaseException as error:
            if request["script"] and self.forked:
                raise
            reply["failures"] = [self.describe(each) for each in with_causes(error)]
            if self.cells and request["ipython"]:
                reply["locals"] = self.cells.keep_for_debugger(error)
        if self.forked:
            (sys.exit if request["script"] else os._exit)(int("failures" in reply))
        if request["ipython"]:
            reply["names"] = [name for name in list(vars(self.main)) if isinstance(name, str)]
        return reply

    @property
    def forked(self) -> bool:
        """Whether the code has forked, and this is the child."""
        return os.getpid() != self.pid

    def run(self, request: dict[str, Any]) -> dict[str, Any]:
        vars(self.main).update(request["take"])
        if request["script"]:
            self.run_script(request["script"], request["code"], request["arguments"])
        else:
            self.cells = self.cells or load("cells").Cells(self)
            if request["query"]:
                return dict(self.cells.shell().look_up(request["code"], **request["query"]))
            with self.cells.display.own_stderr(request["own_stderr"]):
                self.cells.run(
                    request["code"], request["check"], request["ipython"], request["name"]
                )
        return {name: eval(name, vars(self.main)) for name in request["give"]}

    def run_script(self, path: str, source: str, arguments: list[str]) -> None:
        folder = os.path.dirname(os.path.realpath(path))
        sys.argv = [path, *arguments]
        sys.path = [folder, *sys.path[:-1]]  # Without the current folder.
        for name in set(sys.modules) - AT_START:  # The script's own json.py comes before ours.
            namesake = os.path.join(folder, name.partition(".")[0])
            if os.path.exists(f"{namesake}.py") or os.path.exists(f"{namesake}/__init__.py"):
                del sys.modules[name]
        loader = type(__loader__)("__main__", path)  # type: ignore[name-defined]
        vars(self.main).update(
            __file__=path, __cached__=None, __loader__=loader, __builtins__=sys.modules["builtins"]
        )
        self.add_source(path, source, shown_as="")
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(self.main))
        except SystemExit as stop:
            if self.forked:
                raise
            if stop.code:  # An exit from an `except` block stands for what was caught there.
                raise stop.__context__ or stop from None

    def add_source(self, name: str, source: str, shown_as: str) -> None:
        self.own_files[name] = shown_as
        linecache.cache[name] = (len(source), None, [f"{s}\n" for s in source.split("\n")], name)

    def send(self, message: dict[str, Any]) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):  # The code may have closed or replaced it.
                stream.flush()
        with self.sending:
            # The first newline ends whatever an interrupt left of the message before.
            self.replies.write(f"\n{json.dumps(message)}\n".encode())
            self.replies.flush()

    def ask(self, **question: Any) -> Any:
        """Put a question to the client. Only the main thread gets an answer; others get None."""
        if self.forked:
            return None
        if get_ident() != self.thread:
            self.send(question)
            return None
        self.questions += 1
        self.send({**question, "number": self.questions})
        for line in self.requests:
            answer = json.loads(line)
            if answer["number"] == self.questions:
                return answer["answer"]
        return None

    def attended(self) -> bool:
        """Whether someone can type. If not, says that the debugger stays shut."""
        if self.ask(attended=True):
            return True
        print("The debugger was skipped, since no one can type here.")
        return False

    def describe(self, error: BaseException) -> dict[str, Any]:
        frames, step = [], error.__traceback__
        while step:
            code = step.tb_frame.f_code
            if self.shows(step.tb_frame):
                frames.append(self.frame(code.co_filename, step.tb_lineno or 0, code.co_name))
            step = step.tb_next
        del frames[10:-90]
        message, notes = "<unprintable>", ""
        with suppress(Exception):
            message = str(error)[:TEXT_LIMIT]
            notes = "\n".join(getattr(error, "__notes__", ()))[:TEXT_LIMIT]
        # Code that does not compile has no frame, so the error itself says where it stands.
        if isinstance(error, SyntaxError) and error.filename in self.own_files:
            frames.append(self.frame(error.filename, error.lineno or 0, "<module>"))
            message = error.msg if self.own_files[error.filename] else message
        name, *bases = [each.__name__ for each in type(error).__mro__]
        return {"name": name, "bases": bases, "message": message, "frames": frames, "notes": notes}

    def shows(self, frame: FrameType) -> bool:
        return not frame.f_code.co_filename.startswith(self.hidden)

    def frame(self, path: str, number: int, function: str) -> list[Any]:
        roots = [os.path.join(root, "") for root in sys.path if root and isinstance(root, str)]
        root = max((root for root in roots if path.startswith(root)), key=len, default="")
        line = ""
        with suppress(Exception):
            linecache.checkcache(path)  # The reader may have edited the library.
            line = linecache.getline(path, number).strip()[:2000]
        short = self.own_files.get(path) or path[len(root) :]
        file = path if os.path.isabs(path) else ""
        return [short, number, function, line, path in self.own_files, file]


def with_causes(error: BaseException) -> list[BaseException]:
    """The error, then the one that led to it, and so on."""
    chain = [error]
    while len(chain) < 10:
        last = chain[-1]
        cause = last.__cause__ if last.__suppress_context__ else last.__context__
        if cause is None and type(last).__name__.endswith("ExceptionGroup"):
            cause = getattr(last, "exceptions", [None])[0]
        if not isinstance(cause, BaseException) or any(cause is seen for seen in chain):
            break
        chain.append(cause)
    return chain


def load(name: str) -> Any:
    """A module from this folder, which is not on the path lest the code under study find it."""
    sys.modules.setdefault(PACKAGE, ModuleType(PACKAGE)).__path__ = [HERE]
    return getattr(__import__(f"{PACKAGE}.{name}"), name)


def main() -> None:
    kernel = Server(int(sys.argv[1]), int(sys.argv[2]))
    sys.argv = [""]
    # The current folder goes last, where a checkout in it cannot shadow a pinned library.
    sys.path = [path for path in sys.path if path != os.path.realpath(HERE)] + [os.getcwd()]
    faulthandler.enable()
    kernel.serve()


if __name__ == "__main__":
    this_module = sys.modules["__main__"]  # Kept alive: the cells get a new one.
    main()
