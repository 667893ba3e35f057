"""What one release of a package holds, and what of it the test runs."""

import re
from collections import defaultdict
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
LINKS = ("change|release|histor|news|what", "source|repos|code|github")  # The better kind first.


class Contents:
    def __init__(self, recipe: Recipe, package: str, folder: Path) -> None:
        self.recipe, self.version = recipe, recipe.versions[package]
        self.sources: dict[str, str] = {}  # By path from site-packages, which is `folder`.
        infos = folder.glob("*.dist-info")
        info = next(path for path in infos if name_of(path.name.partition("-")[0]) == package)
        files = {row[0]: row[1] or self.version for row in sharing.recorded_files(info)}
        for file in files:
            if file.endswith(".py") and not file.startswith("../"):
                with suppress(UnicodeDecodeError):  # A graft is written as UTF-8.
                    self.sources[file] = (folder / file).read_bytes().decode()
        self._urls = PathDistribution(info).metadata.get_all("Project-URL") or []
        # With their hashes. One that the wheel gives no hash for counts as changed.
        self.compiled = {file: digest for file, digest in files.items() if COMPILED.search(file)}
        tops = tuple(sorted({"".join(file.partition("/")[:2]) for file in self.sources}))
        tracer = {
            "_bugbook_tracer.py": (cache.PACKAGE / "inside/tracer.py").read_text("utf-8"),
            "_bugbook_tracer.pth": f"import _bugbook_tracer; _bugbook_tracer.start({tops!a})\n",
        }
        self.traced = replace(recipe, edits=tuple(tracer.items()))
        # For each file that was loaded: the lines that ran, and whether during an import.
        self.ran: dict[str, dict[int, bool]] = defaultdict(dict)

    @property
    def link(self) -> str | None:
        """The project's changelog, or else its source."""
        labelled = [entry.partition(",") for entry in self._urls]
        found = (
            url for kind in LINKS for label, _, url in labelled if re.search(kind, label.lower())
        )
        return next(map(str.strip, found), None)


async def traced(engine: Engine, recipe: Recipe, package: str) -> Contents:
    found = await engine.read_installed(recipe, lambda folder: Contents(recipe, package, folder))
    notes = (await engine.run(found.traced)).traced
    for file, line, importing in re.findall(r"(?m)^(.+)\t(\d+)\t([01])$", notes):
        found.ran[file][int(line)] = importing == "1"
    return found
