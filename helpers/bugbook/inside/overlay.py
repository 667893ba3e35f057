"""Load IPython and its dependencies where the code under study cannot find them.

They are never on `sys.path`. Each is a subpackage of PRIVATE, so `decorator` is loaded as
`_bugbook_overlay.decorator`, beside any pinned `decorator`. Their own import statements still work,
because their modules get builtins in which `__import__` adds that prefix.
"""

from __future__ import annotations

import ast
import builtins
import os
import sys
import warnings
from _thread import get_ident
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any, Iterator

PRIVATE = "_bugbook_overlay"
INSIDERS = (f"{PRIVATE}.", f"{__package__}.shell")  # The modules that can import from the overlay.


class Overlay:
    """A finder for `sys.meta_path`."""

    def __init__(self, folder: str) -> None:
        self.loading_thread: int | None = get_ident()
        self._folder = folder
        self._names = {os.path.splitext(name)[0] for name in os.listdir(folder)}
        self._builtins = {**vars(builtins), "__import__": self._import}
        sys.modules[PRIVATE] = module_from_spec(ModuleSpec(PRIVATE, None, is_package=True))
        sys.modules[PRIVATE].__path__ = [folder]

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(INSIDERS) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            vars(spec.loader).update(create_module=self._new_module)
        return spec

    def find_distributions(self, context: Any = None) -> Any:
        """prompt_toolkit reads its version from its metadata, as it is imported."""
        if get_ident() != self.loading_thread or getattr(context, "name", "") not in self._names:
            return iter(())
        from importlib import metadata

        wanted = metadata.DistributionFinder.Context(name=context.name, path=[self._folder])
        return metadata.MetadataPathFinder().find_distributions(wanted)

    def _new_module(self, spec: ModuleSpec) -> ModuleType:
        module = ModuleType(spec.name)
        vars(module).update(__builtins__=self._builtins)
        return module

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        # A script that %run executes inherits these builtins, so the caller's name decides.
        is_insider = str(sys._getframe(1).f_globals.get("__name__")).startswith(INSIDERS)
        if level or top not in self._names or not is_insider:
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{PRIVATE}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[f"{PRIVATE}.{top}"]


class CellImports(ast.NodeTransformer):
    """Lead a cell's own imports of IPython, and of nothing else, to the overlay."""

    found = False

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        if node.module and not node.level:
            node.module = self._private(node.module)
        return node

    def visit_Import(self, node: ast.Import) -> ast.AST:
        names, node.names = node.names, []
        for alias in names:
            name = self._private(alias.name)
            if name == alias.name or alias.asname:
                node.names.append(ast.alias(name, alias.asname))
            else:  # `import IPython.display` loads the module, and binds the package.
                node.names += [ast.alias(each, "IPython") for each in (name, f"{PRIVATE}.IPython")]
        return ast.fix_missing_locations(node)

    def _private(self, name: str) -> str:
        if name.partition(".")[0] != "IPython":
            return name
        self.found = True
        return f"{PRIVATE}.{name}"


def is_needed() -> bool:
    """An environment that has its own IPython uses that one, and nothing from the overlay."""
    return not getattr(PathFinder.find_spec("IPython"), "has_location", False)


@contextmanager
def loading(folder: str) -> Iterator[None]:
    """Import IPython in this block. What it does to the warning filters and the path is undone."""
    before, path, finders = set(sys.modules), list(sys.path), list(sys.meta_path)
    overlay = Overlay(folder)
    if is_needed():
        sys.meta_path.insert(0, overlay)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except BaseException:  # Such as an interrupt. A half-imported IPython would spoil the next try.
        sys.meta_path[:] = finders
        for name in set(sys.modules) - before:
            if name.startswith((*INSIDERS, "IPython")):
                del sys.modules[name]
        raise
    finally:
        sys.path[:] = path
        overlay.loading_thread = None
