"""IPython inside the kernel, for its magics, help, completion and debugger.

IPython only turns a cell into Python. The kernel still runs that, and reports how it failed.
"""

from __future__ import annotations

import builtins
import os
import re
import shlex
import sys
import tempfile
from contextlib import contextmanager
from traceback import walk_tb
from typing import TYPE_CHECKING, Any, Callable, Iterator

from IPython.core import completer, debugger, extensions
from IPython.core.compilerop import CachingCompiler
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display
from IPython.extensions.storemagic import StoreMagics
from IPython.utils import process, text
from IPython.utils.tokenutil import token_at_cursor
from traitlets.config import Config

from . import overlay

if TYPE_CHECKING:
    from .display import Display
    from .kernel import Server

INSTALLERS = ("pip", "uv", "conda", "mamba", "micromamba")
CHANGES_PACKAGES = re.compile(
    r"(?m)(?:^|[;&|(]|\bsudo |\s-m)\s*(?:\w+=\S* +)*(?:\S*/)?"
    r"((?:(?:uv +)?pip[\d.]*|uv|conda|(?:micro)?mamba|poetry|pdm|pipenv)(?: +-\S+)*"
    r" +(?:install|uninstall|add|remove|sync|update|upgrade)\b.*)"
)
LISTS_PACKAGES = re.compile(
    r"(?<![^\s;&|(])(?:\S*python\S* -m |uv )?pip3? (list|freeze|show|check)\b"
)


class PinnedEnvironment(Exception):
    """A command tried to change the packages. The notebook says how that is done."""


class Shell(InteractiveShell):
    server: Server  # Not `kernel`, by which libraries recognise Jupyter.
    cell_display: Display
    uv: str
    in_cell_magic = False

    def look_up(self, code: str, want: str, cursor: int, detail: int = 0) -> dict[str, Any]:
        """Jupyter's reply to Tab ("complete") or to Shift-Tab ("inspect")."""
        if want == "inspect":
            try:
                page = self.object_inspect_mime(token_at_cursor(code, cursor), detail_level=detail)
            except KeyError:
                return {}
            return {"text/plain": page["text/plain"]}
        with completer.provisionalcompleter():
            matches = self.Completer.completions(code, cursor)
            found = list(completer.rectify_completions(code, matches))
        fields = ("start", "end", "text", "type", "signature")
        return {"completions": [{name: getattr(each, name) for name in fields} for each in found]}

    def transform_cell(self, raw_cell: str) -> str:
        """Keep each line's number, also in the body of a cell magic."""
        blank, code = re.findall(r"\A((?:[ \t]*\n)*)(.*)", raw_cell, re.S)[0]
        if code.startswith("%%time"):
            code = code.replace("\n", "\n\n" + blank, 1)
        return str(blank + super().transform_cell(code))

    def showtraceback(self, *_: Any, **__: Any) -> None:
        """Magics such as %time print an exception and carry on. The cell must fail with it."""
        error = sys.exc_info()[1]
        if error:
            raise error

    showsyntaxerror = showtraceback

    def run_cell(self, *cell: Any, **options: Any) -> Any:
        """What %%capture calls. IPython would only note an exception in the result."""
        result = super().run_cell(*cell, **options)
        result.raise_error()
        return result

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> Any:
        is_shell = magic_name in ("bash", "sh", "script")
        with self._without_pip(cell if is_shell else "") as command:
            self.in_cell_magic = True
            try:
                return super().run_cell_magic(magic_name, line, command or cell)
            finally:
                self.in_cell_magic = False

    def system(self, cmd: str) -> None:
        with self._without_pip(self.var_expand(cmd, depth=1)) as command:
            self.user_ns["_exit_code"] = process.system(command)

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        with self._without_pip(self.var_expand(cmd, depth=depth + 1)) as command:
            output = process.getoutput(command)
        return text.SList(output.splitlines()) if split else text.LSString(output)

    @contextmanager
    def _without_pip(self, command: str) -> Iterator[str]:
        """A pinned environment has no pip. The one on PATH would act on another Python."""
        change = CHANGES_PACKAGES.search(command)
        if change:
            raise PinnedEnvironment(change.group(1))
        uv, python = shlex.quote(self.uv), shlex.quote(sys.executable)
        # A pip that is out of sight, as in a shell script, stops when it cannot find this Python.
        os.environ["PIP_PYTHON"] = "(pip cannot change a pinned environment)"
        try:
            yield LISTS_PACKAGES.sub(
                lambda found: f"{uv} pip {found.group(1)} --no-cache --python {python}", command
            )
        finally:
            os.environ.pop("PIP_PYTHON", None)

    def new_debugger(self) -> Debugger:
        return Debugger(self.server.shows)

    def debugger(self, force: bool = False) -> None:
        """What %debug calls."""
        last = getattr(sys, "last_traceback", None)
        if not last or not any(self.server.shows(frame) for frame, _ in walk_tb(last)):
            print(
                "There is no failure to debug. A crash or a hang ends the kernel and leaves none."
            )
        elif self.server.attended():
            pdb = self.new_debugger()
            pdb.reset()
            pdb.interaction(None, last)

    def enable_gui(self, gui: object = None) -> None:
        """matplotlib calls this when it finds IPython. There is no screen."""

    def init_virtualenv(self) -> None:
        """IPython would add the packages of an activated environment to the path."""

    def init_prompts(self) -> None:
        """IPython would set sys.ps1, by which libraries decide how to behave."""


class Debugger(debugger.InterruptiblePdb):
    """ipdb, without the kernel's own frames."""

    def __init__(self, shows: Callable[[Any], bool]) -> None:
        super().__init__(completekey=None, skip=[f"{__package__}.*"], nosigint=True)
        self.shows = shows

    def get_stack(self, *where: Any) -> Any:
        stack, _ = super().get_stack(*where)
        shown = [each for each in stack if self.shows(each[0])]
        return shown or stack, len(shown or stack) - 1


class Compiler(CachingCompiler):
    def __call__(self, source: Any, filename: str, *rest: Any, **options: Any) -> Any:
        """Have a traceback through %%time point into the cell."""
        shell = Shell.instance()
        if shell.in_cell_magic and filename.startswith("<timed "):
            filename = shell.server.current
        return super().__call__(source, filename, *rest, **options)


class Extensions(extensions.ExtensionManager):
    """Finds IPython's own extensions, such as autoreload, in the overlay."""

    def load_extension(self, module_str: str) -> Any:
        return super().load_extension(self._private(module_str))

    def unload_extension(self, module_str: str) -> Any:
        return super().unload_extension(self._private(module_str))

    def reload_extension(self, module_str: str) -> Any:
        return super().reload_extension(self._private(module_str))

    def _private(self, name: str) -> str:
        own = re.fullmatch(r"(?:IPython\.extensions\.)?(autoreload|storemagic)", name)
        return f"{overlay.PRIVATE}.IPython.extensions.{own[1]}" if own else name


class Publisher(DisplayPublisher):
    """Carries what `IPython.display` shows to the notebook."""

    def publish(self, data: Any, metadata: Any = None, *_: Any, **options: Any) -> None:
        update = {"transient": options.get("transient"), "update": options.get("update", False)}
        Shell.instance().cell_display.publish(data, metadata or {}, **update)

    def clear_output(self, wait: bool = False) -> None:
        Shell.instance().server.ask(clear=wait)


def start(server: Server, cell_display: Display, uv: str) -> Shell:
    names = vars(server.main)
    kept = dict(names)
    shell = Shell.instance(
        user_module=server.main,
        config=Config(HistoryManager={"enabled": False}),
        ipython_dir=tempfile.mkdtemp(),
        compiler_class=Compiler,
        display_pub_class=Publisher,
    )
    shell.server, shell.cell_display, shell.uv = server, cell_display, uv
    # IPython brings names of its own, which must not replace the reader's or the builtins.
    for name in ("open", "exit", "quit", "_", "__", "___"):
        names.pop(name, None)
    names.update(kept)
    cell_display.of_ipython = display
    vars(builtins).update(display=cell_display)
    if overlay.is_needed():
        keep_private(shell)
    formatter: Any = shell.display_formatter
    formatter.active_types = formatter.format_types
    shell.set_hook("show_in_pager", print_page)
    for name in INSTALLERS:
        shell.register_magic_function(
            lambda line, name=name: shell.system(f"{name} {line}"), "line", name
        )
    for name in ("matplotlib", "autosave", "clear"):  # Figures are inline, and there is no screen.
        shell.register_magic_function(lambda line: None, "line", name)
    shell.register_magics(StoreMagics)
    return shell


def keep_private(shell: Any) -> None:
    """Adapt an IPython that was loaded from the overlay."""
    # A library that finds these builtins would go on to import IPython.
    vars(builtins).pop("__IPYTHON__", None)
    shell.builtin_trap.auto_builtins.clear()
    shell.ast_transformers.append(overlay.CellImports())  # For the code under %time.
    shell.extension_manager = Extensions(shell=shell, parent=shell)
    # Jedi's cache holds pickles, whose private module names the user's own Jedi could not load.
    vars(completer)["jedi"].settings.cache_directory = shell.ipython_dir


def print_page(shell: Shell, data: Any, *_: Any, **__: Any) -> None:
    print(data["text/plain"] if isinstance(data, dict) else data)
