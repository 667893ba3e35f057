"""Run old releases beside a notebook, and hold them to the failures they are known for.

Importing this package in IPython registers the `%%on` cell magic. Everything else is loaded on
first use, which keeps the import and the command line quick.
"""

import importlib.util
import sys
from typing import TYPE_CHECKING, Any

from bugbook.envs import missing

if TYPE_CHECKING:
    from bugbook.diagnose.bisect import bisect as bisect
    from bugbook.diagnose.blame import blame as blame
    from bugbook.diagnose.check import check as check
    from bugbook.diagnose.explain import explain as explain
    from bugbook.diagnose.timelines import timeline as timeline
    from bugbook.notebook.records import remark as remark
    from bugbook.notebook.session import environment as environment
    from bugbook.system.errors import Unsupported as Unsupported

_HOMES = {
    "Unsupported": ".system.errors",
    "bisect": ".diagnose.bisect",
    "blame": ".diagnose.blame",
    "check": ".diagnose.check",
    "environment": ".notebook.session",
    "explain": ".diagnose.explain",
    "new": ".publish.scaffold",
    "remark": ".notebook.records",
    "timeline": ".diagnose.timelines",
}
__all__ = [name for name in _HOMES if name != "new"]  # An export does not carry that one.


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bugbook' has no attribute {name!r}")
    if name not in __all__ and not importlib.util.find_spec(".publish", __name__):
        raise AttributeError(f"an export does not carry bugbook.{name}; install bugbook to use it")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)


def load_ipython_extension(shell: Any) -> None:
    from bugbook import magic

    magic.register(shell)


missing.fetch_on_first_need()
if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    load_ipython_extension(_shell)
