"""Register `%%on` with IPython. Notebooks look for this file to recognise a checkout."""

from typing import Any
from weakref import WeakSet

from IPython.core.magic import no_var_expand

from bugbook.notebook import cells, records
from bugbook.notebook.editor import Editor
from bugbook.notebook.on import PinnedCells
from bugbook.system.errors import BugbookError

_registered: WeakSet[Any] = WeakSet()


def register(shell: Any) -> None:
    if shell in _registered:  # By `import bugbook`, and then by `%load_ext bugbook`.
        return
    _registered.add(shell)
    pinned = PinnedCells(shell.user_ns)
    Editor(shell, pinned)
    records.report_errors(shell)

    @no_var_expand
    def on(line: str, cell: str) -> None:
        """%%on ENVIRONMENT... [--fails "Name: message"] [options]: run the cell there."""
        try:
            pinned.run(line, cell)
        except BugbookError as error:
            # IPython keeps the last traceback, whose frames would keep a replaced kernel running.
            raise error.with_traceback(None) from None

    def misplaced(line: str) -> None:
        raise BugbookError(
            "%%on must come before any code in its cell. The code above it ran in the notebook's "
            "own kernel: move it under the %%on line, or into another cell."
        )

    shell.register_magic_function(on, "cell")
    shell.register_magic_function(misplaced, "line", "%on")  # As IPython reads a later `%%on`.
    shell.input_transformers_cleanup.insert(0, cells.for_ipython)
