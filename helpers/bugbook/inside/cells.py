"""Run cells in the kernel. A cell is plain Python until it turns out to need IPython."""

from __future__ import annotations

import ast
import atexit
import builtins
import fcntl
import gc
import os
import re
import sys
from contextlib import suppress
from types import CodeType

from .display import Display

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .kernel import Server
    from .shell import Shell

# Decides only whether code that is not Python is worth showing to IPython.
MAGIC = re.compile(r"^\s*[%!?]|=\s*[%!]|\?\s*$", re.M)
ALLOW_AWAIT = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)  # From Python 3.8 on.
CO_COROUTINE = 0x80
UNSET = object()
LAST_VALUE = "<last value>"  # No code can spell this name.
RECENT = ("_", "__", "___")


class Cells:
    def __init__(self, kernel: Server) -> None:
        self.kernel, self.names = kernel, vars(kernel.main)
        self.display = Display(kernel, self.shell)
        self._shell: Shell | None = None
        self._loop: Any = None
        self._read_stdin = builtins.input
        self._interactive = False
        self._attempts: dict[str, dict[str, tuple[object, object]]] = {}
        self._recent: list[object] = [UNSET] * len(RECENT)
        vars(builtins).update(display=self.display, DEVICE=os.environ["BUGBOOK_DEVICE"])
        if os.environ.pop("BUGBOOK_QUICK_EXIT", ""):
            atexit.register(skip_last_collections)  # It runs after the handlers that cells add.

    def run(self, source: str, check: str, ipython: bool, name: str) -> None:
        if self.kernel.own_files.get(self.kernel.current) == "<cell>":
            self.kernel.own_files[self.kernel.current] = "<earlier cell>"
        self.kernel.current = f"<{name}>" if name else f"<cell {len(self.kernel.own_files)}>"
        self.kernel.add_source(self.kernel.current, source, shown_as=f"<{name or 'cell'}>")
        try:
            if ipython:
                self._connect_to_reader()
                self.display.take_over_show()
                source = self._as_python(source)
            if check:
                self._attempt(source, check, ipython)
            else:
                self._execute(source, self.kernel.current, ipython)
        except Exception:
            with suppress(Exception):  # A figure that is half drawn must not hide the failure.
                self.display.figures()
            raise
        self.display.figures()

    def shell(self) -> Shell:
        """IPython, from the overlay unless the environment has its own."""
        if not self._shell:
            found = self.kernel.ask(overlay="{}.{}".format(*sys.version_info))
            if "problem" in found:
                raise ImportError(found["problem"])
            from . import overlay

            self.kernel.hidden += (found["folder"], "<timed ", "<magic-timeit>")
            self._connect_to_reader()  # First, since the overlay takes a copy of the builtins.
            with overlay.loading(found["folder"]):
                from . import shell

                self._shell = shell.start(self.kernel, self.display, found["uv"])
            self.kernel.send({"begun": True})  # The time limit is for the reader's code.
        return self._shell

    def keep_for_debugger(self, error: BaseException) -> list[str]:
        """Keep the failure where `%debug` looks for it. Returns the names local to its frame."""
        last = error.__traceback__
        vars(sys).update(
            last_type=type(error), last_value=error, last_exc=error, last_traceback=last
        )
        if self._shell and self._shell.call_pdb:  # Set by %pdb.
            self._shell.debugger()
        while last and last.tb_next:
            last = last.tb_next
        return list(last.tb_frame.f_code.co_varnames) if last else []

    def _as_python(self, source: str) -> str:
        if "get_ipython(" in source:
            self.shell()
        if MAGIC.search(source):
            try:
                compile(source, self.kernel.current, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
            except SyntaxError:
                return self.shell().transform_cell(source)
        return source

    def _execute(self, source: str, name: str, ipython: bool) -> None:
        """Run the code, and show the value of its last expression."""
        flags = ALLOW_AWAIT if ipython else 0
        tree = compile(source, name, "exec", ast.PyCF_ONLY_AST | flags, dont_inherit=True)
        assert isinstance(tree, ast.Module)
        if ipython and "IPython" in source:
            self._supply_ipython(tree)
        if ipython and "pyplot" in source:
            tree.body = [each for statement in tree.body for each in with_show_hook(statement)]
        last = tree.body[-1] if tree.body and not source.rstrip().endswith(";") else None
        if isinstance(last, ast.Expr):  # In the same code, so that a debugger can step onto it.
            kept = ast.Assign(targets=[ast.Name(LAST_VALUE, ast.Store())], value=last.value)
            tree.body[-1] = ast.fix_missing_locations(ast.copy_location(kept, last))
        code = compile(tree, name, "exec", flags, dont_inherit=True)
        self._release_names(code)
        try:
            self._evaluate(code)
        finally:
            if hasattr(getattr(sys.gettrace(), "__self__", None), "set_quit"):
                sys.settrace(None)  # Or a debugger would step on from the cell into the kernel.
        value = self.names.pop(LAST_VALUE, None)
        if value is not None:
            self.display(value)
            if ipython:
                self._remember(value)

    def _remember(self, value: object) -> None:
        """Keep the last values in _, __ and ___, except in those that the code uses for itself."""
        before, self._recent = self._recent, [value, *self._recent[:2]]
        for name, old, new in zip(RECENT, before, self._recent):
            if new is not UNSET and self.names.get(name, old) is old:
                self.names[name] = new

    def _supply_ipython(self, tree: ast.Module) -> None:
        """An IPython that is pinned is imported like any library. It may be the one at fault."""
        from . import overlay

        if overlay.is_needed():
            imports = overlay.CellImports()
            imports.visit(tree)
            if imports.found:
                self.shell()

    def _evaluate(self, code: CodeType) -> None:
        value = eval(code, self.names)
        if not code.co_flags & CO_COROUTINE:
            return
        import asyncio

        self._loop = self._loop or asyncio.new_event_loop()
        task = self._loop.create_task(value)
        try:
            self._loop.run_until_complete(task)
        finally:
            task.cancel()  # After an interrupt, it would go on in the next cell that awaits.

    def _attempt(self, source: str, check: str, ipython: bool) -> None:
        """Run an exercise's answer and its check, with nothing left of the answer before."""
        for name, (old, new) in self._attempts.pop(check, {}).items():
            if self.names.get(name, UNSET) is new:
                self.names[name] = old
                if old is UNSET:
                    del self.names[name]
        before = dict(self.names)
        try:
            self._execute(source, self.kernel.current, ipython)
        finally:
            self._attempts[check] = {
                name: (before.get(name, UNSET), new)
                for name, new in self.names.items()
                if before.get(name, UNSET) is not new and name not in ("__builtins__", *RECENT)
            }
        self.kernel.add_source("<check>", check, shown_as="<check>")
        self._execute(check, "<check>", ipython)

    def _release_names(self, code: CodeType) -> None:
        """A name that this code sets is no longer an attempt's, even if its value is the same."""
        if self._attempts:
            import dis

            steps = list(dis.get_instructions(code))
            stored = {s.argval for s in steps if s.opname in ("STORE_NAME", "STORE_GLOBAL")}
            for defined in self._attempts.values():
                for name in stored & set(defined):
                    del defined[name]

    def _connect_to_reader(self) -> None:
        if not self._interactive:
            import getpass

            self._interactive = True
            builtins.input = self._input
            getpass.getpass = self._getpass
            sys.breakpointhook = self._breakpoint

    def _input(self, prompt: object = "") -> str:
        if sys.stdin is not sys.__stdin__:  # The code has an input of its own in mind.
            return self._read_stdin(prompt)
        return self._ask_reader(str(prompt), password=False)

    def _getpass(self, prompt: str = "Password: ", stream: object = None, **_: object) -> str:
        return self._ask_reader(prompt, password=True)

    def _ask_reader(self, prompt: str, password: bool) -> str:
        typed = self.kernel.ask(prompt=prompt, password=password)
        if typed is None:
            raise EOFError("input was asked for, and no one can type here")
        if typed is False:
            raise KeyboardInterrupt
        return str(typed)

    def _breakpoint(self, *_: object, **__: object) -> None:
        if self.kernel.attended():
            self.shell().new_debugger().set_trace(sys._getframe(1))


def skip_last_collections() -> None:
    """Collecting torch's objects at the exit is slow. It is needed only to flush an open file."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # The listing's own descriptor is closed again.
            is_writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR)
            if is_writable and os.path.isfile(f"/dev/fd/{descriptor}"):
                return
    gc.freeze()


def with_show_hook(statement: ast.stmt) -> list[ast.stmt]:
    """An import of pyplot is followed by taking over its `show`, which the cell may call next."""
    if not isinstance(statement, (ast.Import, ast.ImportFrom)) or "pyplot" not in ast.dump(
        statement
    ):
        return [statement]
    hook = ast.parse("__import__('builtins').display.take_over_show()").body[0]
    return [statement, ast.increment_lineno(hook, statement.lineno - 1)]
