"""Fetch a package that the helpers import and the host lacks, into bugbook's cache.

An export, or a notebook's `source`, brings the helpers without their dependencies, because
installing those could replace a package that the host's kernel has already loaded.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# Every module that the notebook API imports, beyond the standard library and IPython.
REQUIREMENTS = {
    "PIL": "pillow>=10.1",
    "nbformat": "nbformat>=5.7",
    "packaging": "packaging>=23",
    "pyimport2pkg": "pyimport2pkg~=1.0.0",
    "requests": "requests>=2.28",
    "tomli": "tomli>=2",
}


class Fetcher:
    """The last finder that an import tries, so it is asked only for what the host lacks."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in REQUIREMENTS and _importer().startswith("bugbook."):
            return ModuleSpec(name, self)  # type: ignore[arg-type]  # importlib.abc is slow to load.
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Put the real module in the place of this empty one."""
        sys.path.append(_fetched(REQUIREMENTS[module.__name__]))  # Last: the host's packages win.
        del sys.modules[module.__name__]
        importlib.import_module(module.__name__)


def fetch_on_first_need() -> None:
    sys.meta_path.append(Fetcher())


def _importer() -> str:
    """The module whose import statement is being served."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen")):
        frame = frame.f_back
    name: str = frame.f_globals.get("__name__", "")
    return "" if name == __name__ else name


def _fetched(requirement: str) -> str:
    """A folder that holds the package and its dependencies."""
    from bugbook.envs import installer, settings
    from bugbook.system import cache

    folder = cache.folder("packages") / cache.digest(requirement, sys.implementation.cache_tag)
    with cache.mutex(folder.name):
        if not (folder / "installed").exists():
            options = ("--reinstall", "--link-mode=copy", "--python", sys.executable)
            # Until there is a TOML reader, uv has to read the user's settings files by itself.
            env = settings.for_uv(filtered=requirement != REQUIREMENTS["tomli"])
            installer.uv("pip", "install", *options, "--target", folder, requirement, env=env)
            (folder / "installed").touch()
    return str(folder)
