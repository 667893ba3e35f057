"""The test that a trial runs: a case's probe, a script, a notebook, a pytest test or a command."""

import ast
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import decode_source
from pathlib import Path

from packaging.specifiers import SpecifierSet

from bugbook.cases import catalog, ipynb
from bugbook.cases.catalog import Case
from bugbook.envs.pins import Pins
from bugbook.envs.requirements import Wanted
from bugbook.envs.settings import from_toml
from bugbook.kernel.client import Request
from bugbook.notebook.cells import Cell
from bugbook.system import cache
from bugbook.system.errors import BugbookError
from bugbook.system.wording import option
from bugbook.trials import installs

SCRIPT_HEADER = re.compile(r"(?ms)^# /// script *\n(.*?)^# /// *$")  # PEP 723
HEADER_KEYS_USED = {
    *("index", "index-url", "extra-index-url", "find-links", "no-index", "index-strategy"),
    *("allow-insecure-host", "sources", "constraint-dependencies"),
}
PYTEST = cache.PACKAGE / "inside/run_pytest.py"
# The kernel becomes the command, so that it is watched and ended as any other test is.
BECOME = """import os, signal, sys
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.environ["PYTEST_ADDOPTS"] = "--tb=native " + os.environ.get("PYTEST_ADDOPTS", "")
os.execvp(sys.argv[1], sys.argv[1:])"""


@dataclass(frozen=True)
class Part:
    """A piece of the test that is run by itself, such as one cell."""

    request: Request
    prepares: bool = False  # If this fails, the test itself was never reached.
    may_fail: bool = False
    timeout: float | None = None


@dataclass(frozen=True)
class Reproducer:
    name: str
    kind: str  # "case", "script", "notebook", "pytest" or "command".
    steps: tuple[Part, ...]
    start: Path  # The folder that it starts in.
    file: Path | None = None
    command: tuple[str, ...] = ()  # How to run it without bugbook.
    arguments: tuple[str, ...] = ()
    source: str = ""  # Its text, for a report.
    expects: Cell | None = None  # Says which failure is the bug. Otherwise that is learned.
    case: Case | None = None
    installs: tuple[str, ...] = ()  # The install commands of a notebook, which are not run.

    @property
    def pins(self) -> Pins | None:
        """A case's, in the environment where it is to fail."""
        if not self.case or not self.expects:
            return None
        return self.case.environments.get(self.expects.names[0], self.case.broken)

    @property
    def text(self) -> str:
        """Its code and its arguments."""
        requests = [step.request for step in self.steps]
        return "\n".join([self.source, *(w for r in requests for w in (r.code, *r.arguments))])

    @property
    def prints_its_own(self) -> bool:
        """pytest prints only its report, unless it is told not to capture the tests' output."""
        return self.kind != "pytest" or bool({"-s", "--capture=no"} & {*self.arguments})

    @property
    def imports_from(self) -> Path:
        """The folder whose modules outrank installed ones."""
        return self.file.parent if self.kind == "script" and self.file else self.start


def read(target: str | None, run: str | None = None, arguments: Sequence[str] = ()) -> Reproducer:
    """`target` is a file, a pytest id or a case. `run` is a command line, in its place."""
    if bool(target) == bool(run):
        raise BugbookError(
            f"give one test: a script, a notebook, a pytest id, or {option('--run', 'COMMAND')}"
        )
    if not target:
        line = " ".join([str(run), *map(shlex.quote, arguments)])
        return _command(line, ["sh", "-c", line], ["sh", "-c", line])
    path = Path(target.partition("::")[0])
    if path.is_dir() and not (cache.COLLECTION / f"{target}.ipynb").is_file():
        return _pytest(target, path, arguments)
    if not path.is_file() and (path.suffix or "/" in target):
        raise BugbookError(f"no such script: {path}")
    if path.is_file() and path.suffix != ".ipynb":
        return _file(target, path, arguments)
    if arguments:
        raise BugbookError("a notebook takes no arguments")
    case = catalog.find(target)
    return of_case(case) if case.cells else _notebook(target, path)


def of_case(case: Case, last: Cell | None = None) -> Reproducer:
    """The case's probe, ending in its trigger or in another of its symptoms."""

    def step(cell: Cell, prepares: bool) -> Part:
        if unknown := set(cell.take) - set(case.parameters):
            raise BugbookError(f"{case.id}: a probe can --take only parameters, not {min(unknown)}")
        take = {name: case.parameters[name] for name in cell.take}
        return Part(Request(cell.code, take=take), prepares, timeout=cell.timeout)

    last = last or case.trigger
    before = [step(cell, True) for cell in case.cells if cell.probe and cell is not case.trigger]
    steps = (*before, step(last, False))
    return Reproducer(case.id, "case", steps, case.path.parent, expects=last, case=case)


def wanted(test: Reproducer) -> Wanted:
    """What the test itself asks to be installed."""
    if test.kind == "notebook":
        return installs.wanted(test.installs, test.start)
    header = SCRIPT_HEADER.search(test.source)
    try:
        declared = from_toml(re.sub(r"(?m)^# ?", "", header[1])) if header else {}
        needs, uv = declared.get("dependencies", []), declared.get("tool", {}).get("uv", {})
        if not isinstance(needs, list):
            raise ValueError("dependencies must be a list")
        found = Wanted(python=str(declared.get("requires-python", "")))
        SpecifierSet(found.python)
        needs = ["pytest", *needs] if test.kind == "pytest" else needs
        found.declare(needs, uv, test.file.parent if test.file else Path())
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise BugbookError(f"the header of {test.name} is not valid: {error!r}") from None
    found.constraints += Wanted().read(uv.get("constraint-dependencies", [])).requirements
    for key in sorted(uv.keys() - HEADER_KEYS_USED):
        found.notes.append(f"{key} in the header of {test.name} is not applied.")
    return found


def _file(target: str, path: Path, arguments: Sequence[str]) -> Reproducer:
    try:
        source = decode_source(path.read_bytes())
    except (OSError, SyntaxError, ValueError) as error:
        raise BugbookError(f"{target} cannot be read: {error}") from None
    shell = re.match(r"#!.*\b(\w*sh)\b", source)
    if shell or path.suffix in (".sh", ".bash"):
        program = shell[1] if shell else "bash"
        # By its text, which has lost any BOM and carriage returns.
        words = [program, "-c", source, target, *arguments]
        test = _command(target, words, [program, target, *arguments])
    elif "::" in target or _is_for_pytest(source):
        test = _pytest(target, path, arguments)
    else:
        request = Request(source, script=str(path.resolve()), arguments=tuple(arguments))
        command = ("python", target, *arguments)
        test = Reproducer(target, "script", (Part(request),), Path.cwd(), command=command)
    return replace(test, file=path.resolve(), arguments=tuple(arguments), source=source)


def _command(name: str, words: Sequence[str], by_hand: Sequence[str]) -> Reproducer:
    request = Request(BECOME, script=str(PYTEST.with_name("command")), arguments=tuple(words))
    return Reproducer(name, "command", (Part(request),), Path.cwd(), command=tuple(by_hand))


def _pytest(target: str, path: Path, arguments: Sequence[str]) -> Reproducer:
    words = (target, *arguments)
    step = Part(Request(PYTEST.read_text("utf-8"), script=str(PYTEST), arguments=words))
    command = ("python", "-m", "pytest", *words)
    file = path.resolve()
    return Reproducer(target, "pytest", (step,), Path.cwd(), file, command, tuple(arguments))


def _is_for_pytest(source: str) -> bool:
    """It defines tests, and nothing in it runs them."""
    try:
        body = ast.parse(source).body
    except SyntaxError:  # Running it will say so.
        return False
    definitions = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    tests = [
        node.name
        for node in body
        if isinstance(node, definitions)
        and (
            re.match("Test" if isinstance(node, ast.ClassDef) else "test", node.name)
            or any("TestCase" in ast.unparse(base) for base in getattr(node, "bases", []))
        )
    ]
    rest = "\n".join(
        ast.unparse(node)
        for node in body
        if not isinstance(node, definitions | ast.Import | ast.ImportFrom)
    )
    return bool(tests) and not re.search(rf"\bmain\(|\b(__main__|{'|'.join(tests)})\b", rest)


def _notebook(target: str, path: Path) -> Reproducer:
    """Cell by cell, in its own folder. What it would install becomes its requirements."""
    steps = [Part(Request("import sys; sys.path.insert(0, sys.path.pop()); del sys"), True)]
    commands: list[str] = []
    for number, cell in enumerate(ipynb.load(path)["cells"], 1):
        tags = cell["metadata"].get("tags", [])
        if cell["cell_type"] == "code" and "skip-execution" not in tags:
            code, found = installs.taken_out(cell["source"])
            commands += found
            request = Request(code, ipython=True, name=f"cell {number}")
            steps.append(Part(request, may_fail="raises-exception" in tags))
    folder = ("--cwd", str(path.parent)) if path.parent != Path() else ()
    file, by_hand = path.resolve(), ("papermill", "-k", "python3", *folder, target, "out.ipynb")
    return Reproducer(
        target, "notebook", tuple(steps), file.parent, file, by_hand, installs=tuple(commands)
    )
