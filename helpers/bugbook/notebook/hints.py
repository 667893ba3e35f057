"""What to do about a missing name or package, in a notebook that has several kernels."""

import ast
import builtins
import keyword
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from bugbook.kernel.client import Reply
from bugbook.notebook.session import Session

MISSING_NAME = re.compile(r"name '(\w+)' is not defined")
MISSING_PACKAGE = re.compile(r"No module named '(\w+)'")
NAMED_PACKAGES = re.compile(r"\b(?:install|add) ([^;&|]*)")


class Hints:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._seen: WeakKeyDictionary[Session, set[str]] = WeakKeyDictionary()

    @property
    def environments(self) -> dict[str, Session]:
        found = self._namespace.items()
        # IPython keeps the values of cells under names such as _ and _3.
        return {k: v for k, v in found if isinstance(v, Session) and not re.fullmatch(r"_+\d*", k)}

    def for_environment(self, name: str) -> str:
        if not name.isidentifier() or keyword.iskeyword(name):
            return f"{name!r} is not an environment. Write code under the %%on line, not on it."
        return f"there is no environment {name!r}. " + (
            _did_you_mean(name, self.environments)
            or f"First run the cell that has `{name} = bugbook.environment(...)`.\n"
            "After a restart, run all the cells above this one, the folded one at the top included."
        )

    def for_plain_cell(self, error: BaseException | None) -> str:
        missing = isinstance(error, NameError) and MISSING_NAME.match(str(error))
        if not missing or not (home := self._home_of(missing[1])):
            return ""
        return (
            f"`{missing[1]}` is a variable of the pinned environment `{home}`. "
            f"To use it, make `%%on {home}` the first line of this cell."
        )

    def for_reply(self, environment: str, session: Session, reply: Reply) -> str:
        """Advice on the reply's failure, if there is any. Also learns the kernel's names."""
        self._seen.setdefault(session, set()).update(reply.names)
        failure = reply.failure
        if not failure:
            return ""
        if failure.name == "PinnedEnvironment":
            named = "".join(NAMED_PACKAGES.findall(failure.message)[:1]).split()
            options = {word for word in named if word.startswith("-")}
            packages = [word.strip("'\"") for word in named if word not in options]
            plain = options <= {"-q", "-qq", "--quiet", "-U", "--upgrade", "-y"}
            how = self._how_to_add(environment, packages if plain and packages else ["PACKAGE"])
            return f"The command was not run, and nothing has changed.\n{how}"
        if failure.name == "ModuleNotFoundError" and (
            missing := MISSING_PACKAGE.fullmatch(failure.message)
        ):
            how = self._how_to_add(environment, [missing[1]])
            return f"{how}\nA package's name can differ from its module's."
        in_a_cell = failure.frames and failure.frames[-1].own
        if failure.name == "NameError" and in_a_cell:
            missing = MISSING_NAME.match(failure.message)
            return self._for_name(missing[1], session, reply) if missing else ""
        return ""

    def _for_name(self, name: str, session: Session, reply: Reply) -> str:
        last = reply.failure.frames[-1] if reply.failure else None
        if last and last.path == "<check>":
            if re.search(rf"\b{name}\s*\(", last.line):
                return f"First run the cell above that defines `{name}`. It may be folded."
            return f"The checker looks for `{name}`, so this cell must define exactly that name."
        if session.restarted and name in self._seen[session]:
            return (
                "Run the cells above this one first. "
                "The kernel has restarted, and only --setup cells were repeated."
            )
        if home := self._home_of(name, but=session):
            return f"`{name}` is a variable of `{home}`. Each environment has its own."
        if isinstance(self._namespace.get(name), ModuleType) or name in sys.stdlib_module_names:
            return f"If `{name}` is a module, import it in a cell of this environment."
        if name in self._namespace:
            return f"`{name}` is the notebook's own variable. `--take {name}` copies it in."
        return _did_you_mean(name, [*reply.locals, *reply.names, *dir(builtins)]) or (
            f"No cell has defined `{name}` here. Check its spelling, or run the cell that does."
        )

    def _home_of(self, name: str, but: Session | None = None) -> str:
        for environment, session in self.environments.items():
            if session is not but and name in self._seen.get(session, ()):
                return environment
        return ""

    def _how_to_add(self, environment: str, packages: Sequence[str]) -> str:
        where, call = "where it is declared", f"bugbook.environment(..., {str(packages)[1:-1]})"
        for number, source in enumerate(self._namespace.get("In", [])):
            if declared := _declaration(environment, source):
                declared.args += map(ast.Constant, packages)
                where, call = f"in cell [{number}]", ast.unparse(declared)
        return (
            f"To add a package to `{environment}`, name it {where}:\n\n"
            f"    {environment} = {call}\n\n"
            "Then run that cell and those below it. pip cannot change a pinned environment."
        )


def _declaration(environment: str, source: str) -> ast.Call | None:
    """The call in `source` whose result is assigned to this name."""
    with suppress(SyntaxError, ValueError):
        for statement in ast.parse(source).body:
            match statement:
                case ast.Assign([ast.Name(name)], ast.Call() as call) if name == environment:
                    return call
    return None


def _did_you_mean(name: str, names: Iterable[str]) -> str:
    close = get_close_matches(name, [other for other in names if other != name], 1, cutoff=0.75)
    return f"Did you mean `{close[0]}`?" if close else ""
