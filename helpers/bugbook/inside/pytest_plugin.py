"""A pytest plugin that notes how each test ends, and runs only those that the trial asks for.

A trial's environment has a copy of this file. Each note is written at once, since a test may crash.
"""

from __future__ import annotations

import json
import os
import traceback
from typing import Any

NOTES = os.environ.get("BUGBOOK_NOTES", "")


class Recorder:
    def __init__(self) -> None:
        with open(f"{NOTES}/scope", encoding="utf-8") as file:
            scope = json.load(file)
        self.only, self.skip = set(scope["only"]), set(scope["skip"])

    def note(self, name: str, event: str, failure: object = None) -> None:
        with open(f"{NOTES}/tests", "a", encoding="utf-8") as file:
            file.write(json.dumps([name, event, failure]) + "\n")

    def pytest_collection(self, session: Any) -> None:
        root = str(session.config.rootdir)
        files = sorted({os.path.join(root, name.partition("::")[0]) for name in self.only})
        if files and all(map(os.path.isfile, files)):
            session.config.args = files

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        wanted = (self.only or {item.nodeid for item in items}) - self.skip
        items[:] = [item for item in items if item.nodeid in wanted]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.note(nodeid, "started")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:  # Such as a strict xfail that passes, which raises nothing.
            self.note(report.nodeid, "failed", ["Failed", report.longreprtext[-500:], []])
        elif report.skipped or report.when == "call":
            self.note(report.nodeid, report.outcome)

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        error = call.excinfo.value
        if type(error).__name__ == "CollectError":  # These two wrap what was raised.
            error = error.__cause__ or error.__context__ or error
        elif type(error).__name__ == "UnexpectedException":
            error = error.exc_info[1]
        frames = [list(frame) for frame in traceback.extract_tb(error.__traceback__)][-100:]
        self.note(node.nodeid, "raised", [type(error).__name__, str(error)[:50_000], frames])


def pytest_configure(config: Any) -> None:
    if NOTES and "PYTEST_CURRENT_TEST" not in os.environ:  # A test may run a pytest of its own.
        config.option.maxfail, config.option.continue_on_collection_errors = 0, True
        config.pluginmanager.register(Recorder())
