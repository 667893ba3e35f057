"""`bugbook book`: a static site, built by Sphinx, that reads offline."""

import io
import json
import shutil
import tempfile
from collections.abc import Sequence
from itertools import filterfalse
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.util.docutils import docutils_namespace

from bugbook.cases import catalog, course, ipynb
from bugbook.cases.catalog import Case
from bugbook.publish import export
from bugbook.publish.book import evidence, guides, pages
from bugbook.run import results
from bugbook.system import cache
from bugbook.system.errors import BugbookError
from bugbook.system.outputs import OutputFolder
from bugbook.system.text import escaped

OPENING = "how-to-read.md"  # Beside the course.
SETTINGS = {
    "project": "Bugbook",
    "extensions": ["myst_parser", "sphinx_copybutton"],
    # What looks like a tag in a notebook's prose is shown, not obeyed.
    "myst_disable_syntax": ["html_inline", "html_block", "myst_role"],
    "myst_all_links_external": True,  # Links are written as they stand, and copy no file in.
    "smartquotes": False,
    "html_theme": "furo",
    "html_title": "Bugbook",
    "html_static_path": ["static"],
    "html_extra_path": ["extra"],
    "html_css_files": ["book.css"],
    "html_js_files": ["cases.js", "match.js", "find.js", "page.js"],
    "html_copy_source": False,
    "html_show_copyright": False,
    "html_use_index": False,
    "html_show_search_summary": False,  # A page that is read from disk cannot fetch another.
}


def build(names: Sequence[str], out: Path, run: Path | None, student: bool) -> Path:
    """Build from stored outputs, or from those in a run's folder. Returns the front page."""
    shown = _from_run(run, names) if run else [(case, case, "") for case in catalog.select(names)]
    chosen = [case for case, _, _ in shown]
    if reserved := {"index", "search"} & {case.id for case in chosen}:
        raise BugbookError(f"a case in a book cannot be named {min(reserved)}; rename it")
    # A run's folder has no course of its own.
    order = course.locate(chosen) or (cache.COLLECTION / course.FILE if run else None)
    parts = course.parts(chosen, order)
    lessons = {lesson.case.id: lesson for part in parts for lesson in part.lessons}
    with tempfile.TemporaryDirectory(prefix="bugbook-") as name:
        source, built = Path(name, "source"), Path(name, "built")
        shutil.copytree(Path(__file__).with_name("static"), source / "static")
        (source / "extra/figures").mkdir(parents=True)
        entries = {}
        for case, executed, notice in shown:
            notebook = export.published(executed, student)
            page = pages.case_page(case, notebook, source / "extra/figures", notice)
            cache.write(source / f"{case.id}.md", page)
            _write_download(case, student, source / "extra/downloads")
            entries[case.id] = evidence.entry(lessons[case.id], notebook)
        data = json.dumps([entries[name] for name in lessons])
        cache.write(source / "static/cases.js", f"const CASES = {data};\n")
        _write_guides(parts, order.with_name(OPENING) if order else None, source)
        _run_sphinx(source, built)
        OutputFolder(out, "book").replace_with(built)
    return out / "index.html"


def _write_download(case: Case, student: bool, downloads: Path) -> None:
    """The notebook, and the same again as a script: see page.js."""
    name, text = f"{case.id}.ipynb", ipynb.dumps(export.standalone(case, student)) + "\n"
    cache.write(downloads / name, text)
    cache.write(downloads / f"{name}.js", f"saveNotebook(...{json.dumps([name, text])});\n")


def _write_guides(parts: Sequence[course.Unit], opening: Path | None, source: Path) -> None:
    lessons = [lesson for part in parts for lesson in part.lessons]
    texts = {
        guides.SYMPTOMS: guides.symptoms_page(lessons),
        guides.INDEX: guides.index_page(lessons),
    }
    if opening and opening.is_file():
        texts[guides.OPENING] = pages.inert(opening.read_text("utf-8-sig", "replace"))
    texts["index"] = guides.front_page(parts, guides.OPENING in texts)
    for name, text in texts.items():
        cache.write(source / f"{name}.md", text)


def _run_sphinx(source: Path, built: Path) -> None:
    cache.write(source / "conf.py", "\n".join(f"{k} = {v!r}" for k, v in SETTINGS.items()))
    with docutils_namespace():
        trees = source / "_trees"
        Sphinx(source, source, built, trees, "html", status=None, warning=io.StringIO()).build()


def _from_run(run: Path, names: Sequence[str]) -> list[tuple[Case, Case, str]]:
    """Each case as it is offered for download, as it was executed, and how it ended."""
    wanted = {case.id for case in catalog.select(names)} if names else None
    shown = []
    for result in results.read(run):
        if result.notebook and (wanted is None or result.id in wanted):
            executed = Case(run / result.notebook)
            notice = f"**In this run: {escaped(result.status)}.** {escaped(result.reason)}"
            shown.append((_source(executed), executed, notice))
    if not shown:
        raise BugbookError(f"{run} has no executed notebook to show")
    return shown


def _source(executed: Case) -> Case:
    """The executed notebook without the cells that the run added."""
    case = Case(executed.path)
    case.notebook["cells"] = list(filterfalse(ipynb.is_injected, case.notebook["cells"]))
    return case
