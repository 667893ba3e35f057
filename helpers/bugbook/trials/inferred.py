"""Choose the packages for a test's imports, where a date has to be told what to install."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import partial

from bugbook.envs import modules
from bugbook.envs.pins import name_of
from bugbook.envs.requirements import Project, Wanted
from bugbook.system.errors import BugbookError, Uninstallable
from bugbook.system.text import one_line
from bugbook.system.wording import option
from bugbook.trials.imports import Imports
from bugbook.trials.reproducers import Reproducer
from bugbook.trials.resolver import PYTHONS_TRIED, Resolver

NAMES_SHOWN = 12


class Inferred:
    """`packages` has the package to add for each module, and `left_out` the reason for the rest."""

    def __init__(self) -> None:
        self.packages: dict[str, str] = {}
        self.left_out: dict[str, str] = {}
        self.optional: set[str] = set()

    @property
    def notes(self) -> list[str]:
        pairs = {(name, _top(module)) for module, name in self.packages.items()}
        plain = {name for name, top in pairs if name_of(top) == name}
        names = {name if name in plain else f"`{top}` as {name}" for name, top in pairs}
        added = ", ".join(sorted(names, key=lambda text: text.lstrip("`").lower()))
        notes = [f"Inferred from the imports: {added}."] if added else []
        if self.left_out or self.optional:
            notes.append(
                f"Imported but not installed: {self.reasons}. "
                f"Add a package with {option('--with')}."
            )
        return notes

    @property
    def reasons(self) -> str:
        groups: dict[str, set[str]] = {}
        for module, why in (self.left_out | dict.fromkeys(self.optional, "optional")).items():
            groups.setdefault(why, set()).add(_top(module))
        return "; ".join(f"{_shown(tops)} ({why})" for why, tops in sorted(groups.items()))


def infer(
    test: Reproducer,
    named: Sequence[str],
    projects: dict[str, Project],
    sides: Sequence[Wanted],
    resolver: Resolver,
) -> Inferred:
    """`named` are the requirements that the user gave. No module gets a second provider."""
    found, day = Inferred(), min(side.day for side in sides if side.day)
    imports = Imports(test, [project.folder for project in projects.values()])
    have = {*map(name_of, named), *projects}
    uncovered = _uncovered(imports.needed, have)
    # What the named packages require stays their business: an upgrade that drops it is a cause.
    if uncovered and set(named) - {"pytest"}:
        have |= _with_dependencies(named, day, resolver)
        uncovered = _uncovered(uncovered, have)
    listed = {name_of(item) for side in sides for item in (*side.requirements, *side.locked)}
    for module in uncovered:
        name, why = _choose(module, {*map(name_of, named)}, listed, test)
        (found.packages if name else found.left_out)[module] = name or why
    names = sorted({*found.packages.values()})
    with ThreadPoolExecutor(8) as pool:
        lacks = dict(zip(names, pool.map(partial(_lacks, day, resolver), names), strict=True))
    for module in [module for module, name in found.packages.items() if lacks[name]]:
        found.left_out[module] = lacks[found.packages.pop(module)]
    # If albumentations brings one build of cv2, another build would overwrite its files.
    contested = {m: name for m, name in found.packages.items() if len(modules.providers(m)) > 1}
    others = {*found.packages.values()} - {*contested.values()}
    if contested and others:
        brought = _with_dependencies([*named, *sorted(others)], day, resolver)
        for module, name in contested.items():
            if name not in brought:
                found.packages[module] = min(modules.providers(module) & brought, default=name)
    needed = set(map(_top, imports.needed))
    found.optional = {m for m in imports.optional if _top(m) not in needed and _own(m) not in have}
    return found


def _uncovered(imported: Iterable[str], packages: set[str]) -> list[str]:
    return [
        module
        for module in sorted(imported)
        if _own(module) not in packages and not (packages and packages & modules.providers(module))
    ]


def _choose(module: str, named: set[str], listed: set[str], test: Reproducer) -> tuple[str, str]:
    """The package for a module, or else the reason why there is none."""
    if (test.start / "src" / _top(module) / "__init__.py").is_file():
        return "", f"your project, which `{option('--with', '.')}` installs"
    if _own(module) in listed:
        return _own(module), ""
    if theirs := listed & modules.providers(module):
        return min(theirs), ""
    name, known = modules.package_of(module), modules.mapping()
    for other in sorted(named - known.modules.keys()):  # Such as a private build, acme-numpy.
        if f"-{_own(module)}-" in f"-{other}-" or name and f"-{name}-" in f"-{other}-":
            return "", f"it may be part of {other}"
    if known.error:
        return name, f"the mapping of modules could not be fetched: {one_line(known.error)}"
    return name, "no local file or known package has that name"


def _lacks(day: datetime, resolver: Resolver, name: str) -> str:
    """Why the package cannot be installed as of that day. Empty if it has a release."""
    try:
        days = [release.uploaded for release in resolver.releases(name)]
    except BugbookError as error:
        if not str(error).startswith("unknown package"):
            raise
        return f"the package index has no {name}"
    first = min(uploaded or datetime.min for uploaded in days)
    return f"{name} had no release until {first:%Y-%m-%d}" if first > day else ""


def _with_dependencies(requirements: Sequence[str], day: datetime, resolver: Resolver) -> set[str]:
    """The names of all that these install as of that day. If they cannot, the search says why."""
    minors = resolver.pythons(day)
    ways = [(minor, False) for minor in minors[:PYTHONS_TRIED]] + [(m, True) for m in minors[:1]]
    for minor, source in ways:
        with suppress(Uninstallable):
            python = resolver.interpreter(minor)
            return set(resolver.resolve(requirements, python, day, source=source).lines)
    return set()


def _top(module: str) -> str:
    return module.partition(".")[0]


def _own(module: str) -> str:
    """The package that has the module's own name."""
    return name_of(_top(module))


def _shown(names: set[str]) -> str:
    rest = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(f"`{name}`" for name in sorted(names)[:NAMES_SHOWN]) + rest
