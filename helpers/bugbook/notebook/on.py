"""The `%%on` cell magic: run a cell in pinned kernels and hold it to its expectation."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from bugbook.kernel.client import Kernel, Request
from bugbook.notebook import cells, expectations
from bugbook.notebook.cells import Cell
from bugbook.notebook.expectations import CellResult
from bugbook.notebook.hints import Hints
from bugbook.notebook.output import Output, Waiting, on_interrupt
from bugbook.notebook.session import Session, groups
from bugbook.system.errors import BugbookError


class Interrupted(BugbookError, KeyboardInterrupt):
    """The reader stopped the cell."""


class PinnedCells:
    """Runs the pinned cells of one notebook, whose own variables are `namespace`."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace, self.hints = namespace, Hints(namespace)
        # Where a cell last failed, and the notebook's own last exception at that time.
        self.failed_on, self.failed_after = "", None
        self.running = False

    def run(self, line: str, code: str) -> None:
        cell = cells.parse(line, code)
        sessions = {self._session(name): name for name in cell.names}
        if not cell.body.strip() and (cell.fails or cell.exercise):
            raise BugbookError(f"this cell has no code. Write it under the {cells.MAGIC} line.")
        take = {name: self._value(name) for name in cell.take}
        request = Request(
            cell.in_place,
            take=take,
            give=cell.give,
            check=cell.exercise,
            ipython=True,
            own_stderr=bool(cell.fails) and not cell.quiet,
        )
        results = []
        for group in groups(list(sessions), cell):
            named = {session: sessions[session] for session in group}
            results += self._run(named, cell, request, labelled=len(sessions) > 1)
        expectations.require(results)

    @contextmanager
    def in_charge_of(self, kernels: Sequence[Kernel]) -> Iterator[list[int]]:
        """Pass interrupts on to the kernels, and list them.

        A KeyboardInterrupt here could land between reading a reply and acting on it.
        """
        interrupts: list[int] = []

        def forward(number: int, _: object) -> None:
            interrupts.append(number)
            for kernel in kernels:
                kernel.interrupt()

        self.running = True
        try:
            with on_interrupt(forward):
                yield interrupts
        finally:
            self.running = False

    def _run(
        self, sessions: dict[Session, str], cell: Cell, request: Request, labelled: bool
    ) -> list[CellResult]:
        if cell.fresh:
            for session in sessions:
                session.stop()
        kernels = {session: session.kernel() for session in sessions}
        outputs = {
            s: Output(cell, f"[{s.label}]\n" if labelled else "", kernels[s]) for s in sessions
        }
        results, unanswered = [], list(sessions)
        with self.in_charge_of(list(kernels.values())) as interrupts:
            try:
                for kernel in kernels.values():
                    kernel.submit(request)
                later = {s: Waiting(kernels[s], cell.timeout, outputs[s]) for s in unanswered[1:]}
                for session, name in sessions.items():
                    kernel, output = kernels[session], outputs[session]
                    if session in later:
                        reply = later[session].take_turn()
                    else:
                        reply = kernel.wait(cell.timeout, output)
                    unanswered.remove(session)
                    # After a CUDA error every later call in the process fails too.
                    if reply.failure and (kernel.stopped or "CUDA error" in reply.failure.message):
                        session.stop()
                    hint = self.hints.for_reply(name, session, reply)
                    place = (name, session.label, session.device.kind)
                    results.append(CellResult(*place, cell, reply, hint, output.mask))
                    if not interrupts:
                        self._accept(results[-1], request, output)
                    if labelled:
                        output.end_line()
            finally:
                for session in unanswered:  # Or the next cell would get this one's reply.
                    session.stop()
        if failed := [result.name for result in results if result.reply.failure]:
            self.failed_on, self.failed_after = failed[0], getattr(sys, "last_value", None)
        if interrupts or any(result.abandoned for result in results):
            lost = any(kernel.stopped for kernel in kernels.values())
            state = "would not stop and was ended" if lost else "keeps its state"
            where = [each.traceback() for each in results if interrupts and each.abandoned]
            said = f"the cell was stopped; the pinned kernel {state}"
            raise Interrupted("\n\n".join([said, *where]))
        return results

    def _accept(self, result: CellResult, request: Request, output: Output) -> None:
        if result.abandoned:
            return
        if result.went_wrong:
            if result.reply.failure:
                sys.stderr.write(output.withheld)
            return
        if remark := result.remark():
            output.say(remark)
        session = self.namespace[result.name]
        self.namespace.update(result.reply.given)
        if result.cell.setup:
            session.setups.remember(request, result.cell.timeout)

    def _session(self, name: str) -> Session:
        if not isinstance(session := self.namespace.get(name), Session):
            raise BugbookError(self.hints.for_environment(name))
        return session

    def _value(self, name: str) -> Any:
        if name not in self.namespace:
            raise BugbookError(f"--take {name}: first run the cell above that sets it")
        try:
            return json.loads(json.dumps(self.namespace[name]))
        except (TypeError, ValueError) as error:
            raise BugbookError(f"--take {name}: only JSON values can be sent ({error})") from None
