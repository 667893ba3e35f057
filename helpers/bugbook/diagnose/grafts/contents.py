"""What one release of a package holds, and what of it the test runs."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import PathDistribution
from pathlib import Path

from bugbook.envs import sharing
from bugbook.envs.pins import name_of
from bugbook.system import cache
from bugbook.trials.engine import Engine
from bugbook.trials.recipes import Recipe

COMPILED = re.compile(r"\.(so|dylib|pyd)(\.|$)")
ABSENT = "raise ModuleNotFoundError(f'No module named {__name__!r}', name=__name__)\n"
LINKS = ("change|release|histor|news|what", "source|repos|code|github")  # The better kind first.


class Contents:
    def __init__(self, recipe: Recipe, package: str, folder: Path) -> None:
        self.recipe, self.version = recipe, recipe.versions[package]
        infos = folder.glob("*.dist-info")
        info = next(path for path in infos if name_of(path.name.partition("-")[0]) == package)
        files = {
            file: digest or cache.digest((folder / file).read_bytes())
            for file, digest, *_ in sharing.recorded_files(info)
            if not file.startswith(("../", f"{info.name}/")) and not file.endswith(".pyc")
        }
        # By path from site-packages, which is `folder`. Of the other files, only a hash is kept.
        self.sources = texts(folder, (file for file in files if file.endswith(".py")))
        self.compiled = {file: files[file] for file in files if COMPILED.search(file)}
        self.data = {f: files[f] for f in files.keys() - self.sources.keys() - self.compiled.keys()}
        self._urls = PathDistribution(info).metadata.get_all("Project-URL") or []
        tops = tuple(sorted({"".join(file.partition("/")[:2]) for file in self.sources}))
        tracer = {
            "_bugbook_tracer.py": (cache.PACKAGE / "inside/tracer.py").read_text("utf-8"),
            "_bugbook_tracer.pth": f"import _bugbook_tracer; _bugbook_tracer.start({tops!a})\n",
        }
        self.traced = replace(recipe, edits=tuple(tracer.items()))
        # For each file that was loaded or opened: the lines that ran, and how many calls deep in
        # the package. That is 0 during an import.
        self.ran: dict[str, dict[int, int]] = defaultdict(dict)

    def with_code_of(self, other: "Contents") -> Recipe:
        """This release with the other's Python files, and its own data and dependencies."""
        absent = dict.fromkeys(sorted(self.sources.keys() - other.sources.keys()), ABSENT)
        differing = {f: text for f, text in other.sources.items() if self.sources.get(f) != text}
        return replace(self.recipe, edits=tuple((absent | differing).items()))

    @property
    def link(self) -> str | None:
        """The project's changelog, or else its source."""
        labelled = [entry.partition(",") for entry in self._urls]
        found = (
            url for kind in LINKS for label, _, url in labelled if re.search(kind, label.lower())
        )
        return next(map(str.strip, found), None)


def texts(folder: Path, files: Iterable[str]) -> dict[str, str]:
    """Those that exist and are in UTF-8, which is how a graft is written."""
    found = {}
    for file in files:
        with suppress(UnicodeDecodeError, FileNotFoundError):
            found[file] = (folder / file).read_bytes().decode()
    return found


async def traced(engine: Engine, recipe: Recipe, package: str) -> Contents:
    found = await engine.read_installed(recipe, lambda folder: Contents(recipe, package, folder))
    notes = (await engine.run(found.traced)).traced
    for file, line, depth in re.findall(r"(?m)^(.+)\t(\d+)\t(\d+)$", notes):
        found.ran[file][int(line)] = int(depth)
    return found
