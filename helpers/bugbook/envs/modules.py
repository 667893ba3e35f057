"""Which package provides a module, according to the user's environment and to a mapping.

The mapping is pyimport2pkg's: the modules in the wheels of PyPI's 15,000 most downloaded packages,
and tables of names that differ from their package. No index is ever asked about a module's name.
"""

import functools
import re
import threading
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from bugbook.envs.pins import name_of
from bugbook.system.errors import BugbookError

# People give these names to their own modules, and strangers have published packages of them.
OWN_NAMES = re.compile(
    r"(agent|algorithm|analysis|api|app|arg|base|benchmark|build|client|common|conf|config|constant"
    r"|core|data|database|dataloader|dataset(?!s)|db|demo|doc|engine|env|environment|example"
    r"|feature|function|graph|helper|image|layer|lib|loader|log|logger|loss|main|metric|model"
    r"|module|network|option|package|param|pipeline|plot|plotting|preprocess|preprocessing|schema"
    r"|script|server|setting|setup|shared|solver|source|src|task|test|testing|text|tool|toolbox"
    r"|train|trainer|transform|util|utilities|utility|visualization|vocab)s?"
)
# This build has all of OpenCV's modules, and can be imported on a machine with no display.
OPENCV = "opencv-contrib-python-headless"
# Monthly downloads that a package needs before it is taken for a module of another name.
FOR_ITS_ONLY_MODULE = 200_000
FOR_ANY_MODULE = 5_000_000
MODULE_FILE = re.compile(r"(?m)^((?:\w+/){0,2}?\w+)(?:/__init__)?(?:\.py|(?:\.[\w-]+)?\.so),")

_lock = threading.Lock()


class Mapping(NamedTuple):
    providers: dict[str, list[tuple[str, int]]]  # With their downloads, the most downloaded first.
    modules: dict[str, list[str]]  # Those of each package.
    error: str = ""  # Why it is empty.


def package_of(module: str) -> str:
    """The normalised name of the package to install for a module. Empty if nothing supports one."""
    top = module.partition(".")[0]
    installed = _installed_providers(module)
    if top == "cv2":
        return OPENCV if installed or _listed(module) else ""
    if name_of(top) in installed:
        return name_of(top)
    if OWN_NAMES.fullmatch(top.lower()):
        return ""
    if len(installed) == 1:
        return installed[0]
    return next(iter(_listed(module)), "")


def providers(module: str) -> set[str]:
    """Every package that is known to have the module, whether or not it is the one to install."""
    found = {*_installed_providers(module), *_listed(module)}
    top = module.partition(".")[0]
    if not _is_namespace(top):
        found |= {name for name, _ in mapping().providers.get(top, [])}
    return found


def mapping() -> Mapping:
    with _lock:
        return _mapping()


def _installed_providers(module: str) -> list[str]:
    with _lock:
        installed = _installed()
    while module and module not in installed:
        module = module.rpartition(".")[0]
    return sorted(installed.get(module, ()))


def _listed(module: str) -> list[str]:
    """The packages that the mapping supports, the best first."""
    known = mapping()
    if known.error:
        return []
    from pyimport2pkg import mappings

    top, *rest = module.split(".")
    ranked = known.providers.get(top, [])
    if _is_namespace(top):
        names = mappings.resolve_namespace_package(top, rest)
        by_path = (name_of("-".join([top, *rest[:depth]])) for depth in range(len(rest), 0, -1))
        names = names if len(names) == 1 else [name for name in by_path if name in dict(ranked)]
        return list(map(name_of, names))
    if names := mappings.CLASSIC_MISMATCHES.get(top):
        return list(map(name_of, names))
    if main := mappings.NAMESPACE_PACKAGES.get(top, {}).get("_default"):
        return [name_of(main)]
    # A package of the module's own name is best, unless people clearly mean another.
    if dict(ranked).get(name_of(top), 0) * 10 > (ranked[0][1] if ranked else 0):
        return [name_of(top)]
    # Many wheels have a stray module, such as `base`, beside their real one.
    return [
        name
        for name, downloads in ranked
        if downloads > FOR_ANY_MODULE
        or downloads > FOR_ITS_ONLY_MODULE
        and (len(known.modules[name]) == 1 or name_of(top) in name)
    ]


def _is_namespace(top: str) -> bool:
    """Unrelated packages share it, as they do `google`."""
    if mapping().error:
        return False
    from pyimport2pkg import mappings

    members = mappings.NAMESPACE_PACKAGES.get(top)
    return bool(members) and "_default" not in members


@functools.cache
def _mapping() -> Mapping:
    import sqlite3

    try:
        import pyimport2pkg
    except BugbookError as error:  # An export fetches it, and the user's index may not have it.
        return Mapping({}, {}, str(error))
    file = Path(pyimport2pkg.__file__).with_name("data") / "mapping.db"
    found = Mapping({}, {})
    with closing(sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)) as database:
        for module, package, downloads in database.execute(
            "SELECT module_name, package_name, download_count "
            "FROM mappings JOIN packages USING (package_name) ORDER BY download_count DESC"
        ):
            found.providers.setdefault(module, []).append((name := name_of(package), downloads))
            found.modules.setdefault(name, []).append(module)
    return found


@functools.cache
def _installed() -> dict[str, set[str]]:
    """The packages that have each module. One that did not come from an index does not count."""
    from importlib import metadata

    found: dict[str, set[str]] = {}
    for package in metadata.distributions():
        files = package.read_text("RECORD")
        if files and not package.read_text("direct_url.json") and (name := package.name):
            for path in MODULE_FILE.findall(files):
                found.setdefault(path.replace("/", "."), set()).add(name_of(name))
    return found
