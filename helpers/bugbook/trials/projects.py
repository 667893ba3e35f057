"""The user's local projects. They are built and installed from the private copy alone."""

import email
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from bugbook.envs import installer, settings
from bugbook.envs.pins import name_of
from bugbook.envs.requirements import Project, Wanted, uv_table
from bugbook.system import processes
from bugbook.system.errors import BugbookError
from bugbook.trials.workplace import Workplace

NOT_APPLIED = ("constraint-dependencies", "override-dependencies", "exclude-dependencies")


def with_theirs(projects: Sequence[Project]) -> list[Project]:
    """These and the local projects that they need, each once and with all its chosen extras."""
    extras: dict[Path, set[str]] = {}
    pending = list(projects)
    while pending:
        folder, more = project = pending.pop(0)
        if folder not in extras or not extras[folder].issuperset(more):
            extras.setdefault(folder, set()).update(more)
            pending += (_declared(project) or Wanted()).projects
    return [Project(folder, tuple(sorted(chosen))) for folder, chosen in extras.items()]


def wanted(project: Project, workplace: Workplace) -> Wanted:
    """Its name, its `requires-python`, and what it requires with the chosen extras."""
    return _declared(project) or _built(project, workplace)


@contextmanager
def editable(projects: Sequence[Project], workplace: Workplace, into: Path) -> Iterator[list[str]]:
    """Lines that install the copies in place, so that their code finds the data beside it.

    A build runs a project's code. Meanwhile, uv can write only to its cache, the copy and `into`.
    """
    if not projects:
        yield []
        return
    workplace.prepare()
    os.makedirs(wheels := settings.for_uv()["UV_CACHE_DIR"], exist_ok=True)
    try:
        with processes.only_writing([*workplace.writable({}), str(into), wheels]):
            yield [f"-e {workplace.at(project.folder).as_uri()}" for project in projects]
    finally:
        workplace.keep()  # With what the build wrote, such as compiled extensions.


def _declared(project: Project) -> Wanted | None:
    """From its pyproject.toml, unless only a build can tell."""
    path = project.folder / "pyproject.toml"
    table = settings.read_toml(path).get("project")
    try:
        dynamic = (table or {}).get("dynamic", [])
        if table is None or "dependencies" in dynamic:
            return None
        if project.extras and "optional-dependencies" in dynamic:
            return None
        needs = {"": table.get("dependencies", [])} | table.get("optional-dependencies", {})
        return _chosen(project, table["name"], table.get("requires-python", ""), needs)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise BugbookError(f"{path} lacks a field, or has a wrong one: {error}") from None


def _built(project: Project, workplace: Workplace) -> Wanted:
    indexes = settings.indexes_of(uv_table(project.folder), project.folder)
    with (
        tempfile.TemporaryDirectory(prefix="bugbook-") as out,
        editable([project], workplace, Path(out)),
    ):
        options = ("--out-dir", out, "--config-file", settings.Settings(indexes).file())
        installer.uv("build", "--wheel", workplace.at(project.folder), *options)
        with zipfile.ZipFile(next(Path(out).glob("*.whl"))) as wheel:
            name = next(name for name in wheel.namelist() if name.endswith(".dist-info/METADATA"))
            fields = email.message_from_string(wheel.read(name).decode())
    needs: dict[str, list[str]] = {extra: [] for extra in fields.get_all("Provides-Extra", [])}
    for item in map(Requirement, fields.get_all("Requires-Dist", [])):
        # The rest of the marker stays, since the Python is not chosen yet.
        extra = re.fullmatch(r'(.*?)(?:; | and )extra == "(.+?)"', str(item))
        needs.setdefault(extra[2] if extra else "", []).append(extra[1] if extra else str(item))
    return _chosen(project, fields["Name"], fields.get("Requires-Python", ""), needs)


def _chosen(project: Project, name: str, python: str, needs: dict[str, list[str]]) -> Wanted:
    """`needs` has the requirements of each extra, and under "" those that always apply."""
    SpecifierSet(python)
    if not all(isinstance(items, list) for items in needs.values()):
        raise TypeError("dependencies must be a list")
    needs = {name_of(extra): items for extra, items in needs.items()}
    found, uv = Wanted(name_of(name), python=python), uv_table(project.folder)
    extras, items = ["", *map(name_of, project.extras)], []
    for extra in extras:  # It grows, because an extra can ask for others of the same project.
        if extra and extra not in needs:
            raise BugbookError(f"{name} has no extra called {extra!r}")
        for item in needs.get(extra, []):
            if name_of(item) == found.name:
                extras += {*map(name_of, Requirement(item).extras)} - {*extras}
            else:
                items.append(item)
    found.notes += [f"{key} of {name} is not applied." for key in NOT_APPLIED if uv.get(key)]
    return found.declare(items, uv, project.folder)
