"""Find what a test imports from packages, by reading it and the local modules that it imports."""

import ast
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path

from bugbook.cases import ipynb
from bugbook.system.errors import BugbookError
from bugbook.trials.reproducers import Reproducer

# In the standard library of some Python from 3.7 to 3.14, but not of every Python from 3.10.
SOMETIMES_STANDARD = (
    "aifc annotationlib asynchat asyncore audioop binhex cgi cgitb chunk compression crypt "
    "distutils dummy_threading formatter imghdr imp lib2to3 macpath mailcap msilib nis nntplib "
    "ossaudiodev parser pipes smtpd sndhdr spwd sunau symbol telnetlib tomllib uu xdrlib"
)
FROM_TRIALS = {"__main__", "IPython", "autoreload", "storemagic"}
NO_PACKAGE = {*sys.stdlib_module_names, *SOMETIMES_STANDARD.split(), *FROM_TRIALS}
IMPORT_LINE = re.compile(r"(?m)^[ \t]*(import [\w., ]+|from [\w.]+ import (?:\w[\w, ]*|(?=[(*])))")
CATCHES = re.compile(r"\b(ImportError|ModuleNotFoundError|(Base)?Exception)\b")
IS_MAIN = "__name__ == '__main__'"
PATH_FUNCTIONS = {
    *("abspath", "add", "cwd", "dirname", "fspath", "getcwd", "join", "normpath", "Path"),
    *("realpath", "str"),
}
TEST_FILE = re.compile(r"(test_.*|.*_test|conftest)\.py")
NOT_COLLECTED = re.compile(r"\..*|.*\.egg|build|dist|node_modules|venv")  # As in pytest.
PYTEST_SETTINGS = ("pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
PYTHONPATH = re.compile(r"(?m)^pythonpath *= *(\[[^]]*\]|.*(?:\n[ \t]+\S.*)*)")


class Imports:
    """`needed` and `optional` have dotted names. `from a import b` is listed as `a.b`."""

    def __init__(self, test: Reproducer, projects: Sequence[Path] = ()) -> None:
        self.needed: set[str] = set()
        self.optional: set[str] = set()
        self._start, self._projects = test.start, projects
        self._roots = [test.imports_from]
        self._roots += [project / inner for project in projects for inner in ("", "src", "lib")]
        self._written: dict[Path, str] = {}  # By %%writefile.
        self._values: dict[tuple[Path, str], Path | str | None] = {}  # Of variables, in each file.
        self._seen: set[Path] = set()
        self._pending: list[tuple[str, bool]] = []
        if test.kind == "notebook" and test.file:
            for step in test.steps:
                self._cell(step.request.code, test.file, False)
        elif test.kind == "pytest":
            for file in list(self._collected(test)):
                self._file(file)
        elif test.kind == "script" and test.file:
            self._file(test.file)
        outside = []
        while self._pending:
            outside += [item for item in self._taken() if not self._follow(*item)]
            if not self._pending:  # A module that was read later may have added to sys.path.
                outside = [item for item in outside if not self._follow(*item)]
        for module, optional in outside:
            if module.partition(".")[0] not in NO_PACKAGE:
                (self.optional if optional else self.needed).add(module)

    def _taken(self) -> list[tuple[str, bool]]:
        taken, self._pending = self._pending, []
        return list(dict.fromkeys(taken))

    def _collected(self, test: Reproducer) -> Iterator[Path]:
        """The files that pytest loads. The folders that it puts on sys.path become roots."""
        words = " ".join(test.arguments)
        ignored = {self._start / path for path in re.findall(r"--ignore[= ](\S+)", words)}
        more = [word.partition("::")[0] for word in test.arguments if re.match(r"\S+\.py", word)]
        for target in filter(None, [test.file, *(self._start / path for path in more)]):
            files = [] if target in ignored else [target]
            for folder, inner, names in os.walk(target):
                skipped = ignored | {Path(folder, n) for n in inner if NOT_COLLECTED.fullmatch(n)}
                inner[:] = [n for n in inner if Path(folder, n) not in skipped]
                if "pyvenv.cfg" in names:
                    inner.clear()
                files += {Path(folder, n) for n in filter(TEST_FILE.fullmatch, names)} - skipped
            for above in (target, *target.parents):
                files.append(above / "conftest.py")
                settings = [_text(above / name) for name in PYTEST_SETTINGS]
                for value in PYTHONPATH.findall("\n".join(settings)):
                    self._roots += [above / path for path in re.findall(r"[\w./-]+", value)]
                if any(settings) or above == self._start:
                    break
            for file in filter(Path.is_file, files):
                root = next(p for p in file.parents if not (p / "__init__.py").is_file())
                self._roots += {root} - {*self._roots}
                yield file

    def _follow(self, module: str, optional: bool, roots: Sequence[Path] = ()) -> bool:
        """Whether the module is local. If so it is read, unless the test can do without it."""
        parts = module.split(".")
        for root in roots or self._roots:
            paths = [root.joinpath(*parts[: depth + 1]) for depth in range(len(parts))]
            files = [f for p in paths for f in (p / "__init__.py", p.parent / f"{p.name}.py")]
            files = [file for file in files if file in self._written or os.path.isfile(file)]
            if files or any(root.glob(f"{parts[0]}.*so")):
                for file in [] if optional else files:
                    self._file(file, imported=True)
                return True
        return False

    def _file(self, path: Path, imported: bool = False) -> None:
        if (path := Path(os.path.abspath(path))) in self._seen:
            return
        self._seen.add(path)
        if path.suffix == ".ipynb":
            with suppress(BugbookError, OSError):
                for cell in ipynb.load(path)["cells"]:
                    if cell["cell_type"] == "code":
                        self._cell(cell["source"], path, False)
        else:
            self._visit(_parsed(self._written.get(path) or _text(path)), path, False, imported)

    def _cell(self, code: str, file: Path, optional: bool) -> None:
        from IPython.core.inputtransformer2 import TransformerManager

        with suppress(Exception), warnings.catch_warnings():  # Running the cell will say why.
            warnings.simplefilter("ignore")
            code = TransformerManager().transform_cell(code)
        self._visit(_parsed(code), file, optional, False)

    def _visit(self, tree: ast.AST, file: Path, optional: bool, imported: bool) -> None:
        # A project says what it requires. What only its functions import is an optional extra.
        declares = imported and any(map(file.is_relative_to, self._projects))
        stack = [(tree, optional)]
        while stack:
            node, optional = stack.pop()
            if isinstance(node, ast.Import):
                self._pending += [(alias.name, optional) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    name = f"{node.module or ''}.{alias.name}".strip(".*")
                    if not node.level:
                        self._pending.append((name, optional))
                    elif name and node.level <= len(file.parents):
                        self._follow(name, optional, [file.parents[node.level - 1]])
            elif isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
                self._values[file, target.id] = self._path(node.value, file)
                if target.id == "pytest_plugins":
                    self._pending += [(name, optional) for name in _strings(node.value)]
            elif isinstance(node, ast.Call) and node.args:
                self._call(node, file, optional)
            guarded = _guarded(node, imported, declares)
            children = [(c, optional or c in guarded) for c in ast.iter_child_nodes(node)]
            stack += reversed(children)

    def _call(self, call: ast.Call, file: Path, optional: bool) -> None:
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        texts = [text for arg in call.args if isinstance(text := getattr(arg, "value", 0), str)]
        if name in ("import_module", "__import__", "importorskip"):
            if texts and re.fullmatch(r"\w[\w.]*", texts[0]):
                self._pending.append((texts[0], optional or name == "importorskip"))
        elif name in ("run_line_magic", "run_cell_magic") and len(texts) > 1:
            self._magic(texts[0], texts[1], "".join(texts[2:]), file, optional)
        elif name == "system" and texts:
            for line in re.findall(r"\bpython[\d.]* ([^;&|]*)", texts[0]):
                self._magic("run", line, "", file, optional)
        elif name in ("append", "insert", "chdir", "addsitedir"):
            is_for_imports = re.match(r"(sys\.path|os|site)\.", ast.unparse(call.func))
            if is_for_imports and (path := self._path(call.args[-1], file)) is not None:
                self._roots.append(self._absolute(path))

    def _magic(self, name: str, line: str, body: str, file: Path, optional: bool) -> None:
        words = [word.strip("'\"") for word in line.split() if not word.startswith("-")]
        if name in ("matplotlib", "pylab"):
            self._pending.append(("matplotlib", optional))
        elif name in ("time", "timeit", "prun", "capture"):
            self._cell(line, file, optional)
            self._cell(body, file, optional)
        elif not words:
            return
        elif name in ("load_ext", "reload_ext") or name == "run" and line.split()[0] == "-m":
            self._pending.append((words[0], optional))
        elif name == "writefile":
            path = self._absolute(words[0])
            self._written[path] = f"{self._written.get(path, '')}{body}\n"
        elif name == "cd":
            self._roots.append(self._absolute(words[0]))
        elif name == "run" and not optional:
            script = self._absolute(words[0] + ("" if Path(words[0]).suffix else ".py"))
            self._roots.append(script.parent)
            self._file(script)

    def _absolute(self, path: Path | str) -> Path:
        return Path(os.path.abspath(self._start / path))

    def _path(self, node: ast.AST, file: Path) -> Path | str | None:
        """The value of an expression that builds a path in one of the usual ways."""
        match node:
            case ast.Constant(str(text)):
                return text if len(text) < 200 and text.isprintable() else None
            case ast.Name(name):
                return file if name == "__file__" else self._values.get((file, name))
            case ast.Attribute(attr="pardir"):
                return ".."
            case ast.Attribute(inner, "parent"):
                name, parts = "dirname", [inner]
            case ast.Subscript(ast.Attribute(inner, "parents"), ast.Constant(int(count))):
                name, parts = "join", [inner, ast.Constant("../" * min(count + 1, 20))]
            case ast.BinOp(left, ast.Add() | ast.Div() as sign, right):
                name, parts = "add" if isinstance(sign, ast.Add) else "join", [left, right]
            case ast.Call(ast.Attribute(inner, "resolve" | "absolute" | "joinpath"), arguments):
                name, parts = "join", [inner, *arguments]
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), parts):
                pass
            case _:
                return None
        if name not in PATH_FUNCTIONS:
            return None
        values = []
        for part in parts:
            if (value := self._path(part, file)) is None:
                return None
            values.append(str(value))
        path = "".join(values) if name == "add" else os.path.join("", *values)
        return self._absolute(path).parent if name == "dirname" else path or "."


def _guarded(node: ast.AST, imported: bool, declares: bool) -> Sequence[ast.AST]:
    """The statements directly inside `node` whose imports the test can do without."""
    if isinstance(node, ast.Try):
        for handler in node.handlers:
            if not handler.type or CATCHES.search(ast.unparse(handler.type)):
                gives_up = re.match(r"raise\b|(sys\.)?exit\(", ast.unparse(handler.body[-1]))
                return [] if gives_up else [*node.body, *node.orelse]
    elif isinstance(node, ast.With):
        if re.search(r"suppress\(.*(Import|NotFound)Error", ast.unparse(node.items[0])):
            return node.body
    elif isinstance(node, ast.If):
        test = ast.unparse(node.test)
        if re.fullmatch(r"(\w+\.)?TYPE_CHECKING", test) or imported and test == IS_MAIN:
            return node.body
    elif declares and isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return node.body
    return []


def _parsed(code: str) -> ast.AST:
    """If this Python cannot parse the code, then only the lines of it that import."""
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(code)
    body = []
    for line in IMPORT_LINE.findall(code):
        with suppress(SyntaxError):
            body += ast.parse(line + "*" * line.endswith("import ")).body
    return ast.Module(body, [])


def _strings(node: ast.AST) -> list[str]:
    values = (inner.value for inner in ast.walk(node) if isinstance(inner, ast.Constant))
    return [value for value in values if isinstance(value, str) and value]


def _text(path: Path) -> str:
    try:
        return decode_source(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ""
