"""Run as `python -m pytest`, then raise the first test's error, so that it keeps its frames."""

from __future__ import annotations

import os
import sys
from typing import Any


class NoTestRan(Exception):
    pass


class Watcher:
    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        self.passed = 0

    def pytest_exception_interact(self, call: Any) -> None:
        error = call.excinfo.value
        if type(error).__name__ == "CollectError":  # A wrapper around what an import raised.
            error = error.__cause__ or error.__context__ or error
        self.errors.append(error)

    def pytest_load_initial_conftests(self) -> Any:
        raised = (yield).excinfo
        if raised and raised[0].__name__ == "ConftestImportFailure":
            self.errors.append(raised[1].__cause__ or raised[1].__context__)

    vars(pytest_load_initial_conftests).update(pytest_impl={"hookwrapper": True})

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.passed += report.when == "call" and report.passed


def main() -> None:
    sys.path[0] = os.getcwd()
    import pytest

    watcher = Watcher()
    status = int(pytest.main(sys.argv[1:], plugins=[watcher]))
    if watcher.errors:
        raise watcher.errors[0]
    if status in (0, 5) and not watcher.passed:
        raise NoTestRan("pytest found no test, or skipped them all")
    if status:
        sys.exit(status)


if __name__ == "__main__":
    main()
