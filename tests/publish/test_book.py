"""The book, read from disk in headless Chromium."""

import base64
import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support import NOTEBOOKS, ROOT, answer, bugbook, write_case

from bugbook.cases import catalog, course, ipynb
from bugbook.publish.book.site import build

CASES = catalog.select([])
# Queries, each with the case that it should find or with none. They are model-labelled, and the
# tracebacks follow the shapes of public reports.
PASTED = json.loads((ROOT / "tests/pasted.json").read_bytes())
PHONE = 375


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    out = tmp_path_factory.mktemp("book") / "my café"
    done = bugbook("book", "--out", out)
    assert done.returncode == 0, done.stderr
    return out


@pytest.fixture(scope="module")
def chromium():
    names = ["chromium", "chromium-browser", "google-chrome"]
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "these tests need Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(chromium):
    """A phone-sized page on which a script error or a request to the network fails the test."""
    page = chromium.new_page(viewport={"width": PHONE, "height": 700}, offline=True)
    local, trouble = ("file:", "data:", "blob:"), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: request.url.startswith(local) or trouble.append(request.url))
    page.visit = lambda path, query="": page.goto(Path(path).resolve().as_uri() + query)
    yield page
    page.close()
    assert not trouble


def offered(page):
    links = page.locator("#matches > ul a").evaluate_all("all => all.map(a => a.pathname)")
    return [Path(link).stem for link in links]


def book_with_outputs(*outputs, source="%%on broken\nshow()"):
    """The page of a toy case whose last cell has these stored outputs."""
    notebook = ipynb.load(write_case("a.ipynb", source))
    shown = [{"output_type": "display_data", "data": data, "metadata": {}} for data in outputs]
    notebook["cells"][-1]["outputs"] = shown
    ipynb.save(notebook, Path("a.ipynb"))
    return build(["a.ipynb"], Path("site"), None, False).with_name("a.html")


def test_the_box_offers_the_right_case_or_none(page, site):
    page.visit(site / "index.html")
    present = {None, *(case.id for case in CASES)}
    queries = [(query["text"], query["case"]) for query in PASTED if query["case"] in present]
    wrong = []
    for text, case in [*queries, *((case.error, case.id) for case in CASES)]:
        page.fill("#pasted", text)
        if offered(page)[:1] != ([case] if case else []):
            wrong.append((text, case, offered(page)))
    assert not wrong, "\n".join(map(str, wrong))


def test_the_box_says_why(page, site):
    page.visit(site / "index.html")
    page.fill("#pasted", next(q["text"] for q in PASTED if q["case"] == "gemma_embeds"))
    why = page.inner_text("#matches small")
    assert "the same message" in why and "gemma2/modeling_gemma2.py" in why
    page.fill("#pasted", "IndexError: index 3 is out of bounds for dimension 1 with size 3")
    assert "No case matches" in page.inner_text("#matches")
    lookalike = page.locator("#matches a[href='mllama_outlines.html']")
    assert not lookalike.is_visible()
    page.click("#matches summary")
    assert lookalike.is_visible() and "the wording alone" in page.inner_text("#matches")
    page.click("text=Choose a method by its symptom")
    expect(page.locator("article h1")).to_contain_text("From symptom to method")


def test_the_sidebars_search_does_not_deny_its_own_match(page, site):
    for query, cases in [("zipf+freezes", ["numpy_zipf"]), ("kettle", [])]:
        page.visit(site / "search.html", f"?q={query}")
        expect(page.locator(".search-summary")).to_contain_text("did not match")
        assert offered(page) == cases
        assert ("did not match" in page.inner_text("article")) == (not cases)
    page.visit(site / "search.html", "?q=zipf")
    expect(page.locator("#search-results li").first).to_be_visible()


def test_the_book_is_a_course(page, site):
    parts = course.parts(CASES, NOTEBOOKS / "course.md")
    lessons = [lesson for part in parts for lesson in part.lessons]
    page.visit(site / "index.html")
    assert page.locator(".sidebar-tree .caption").all_text_contents() == [p.name for p in parts]
    names = page.locator(".sidebar-tree a").all_text_contents()
    assert names[0] == "How to read a case"
    assert names[3:] == [f"{n}. {lesson.title}" for n, lesson in enumerate(lessons, 1)]
    page.visit(site / "guide/symptoms.html")
    for case in CASES:
        section = page.locator(f"section#{case.kind.lower().replace(' ', '-')}")
        row = section.locator("li", has=page.locator(f"a[href='../{case.id}.html']"))
        assert case.facts["Teaches"].replace("`", "") in row.inner_text()


def test_every_case_can_be_read_on_a_phone(page, site):
    for case in CASES:
        page.visit(site / f"{case.id}.html")
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE, case.id
        figures = page.locator(".figure img").evaluate_all(
            "all => all.map(i => [i.getBoundingClientRect().width"
            " / (i.getAttribute('width') ?? i.naturalWidth), i.alt.length])"
        )
        # The smallest text in a figure is 12 px at its natural size.
        assert len(figures) >= 2 and all(12 * scale > 10 and alt > 40 for scale, alt in figures)
        bars = page.locator("div.magic b").all_text_contents()
        assert len(bars) == len(case.cells)
        for bar, cell in zip(bars, case.cells, strict=True):
            assert all(case.environments[name].version in bar for name in cell.names)
        assert "run the cell" not in " ".join(page.locator(".output").all_text_contents())
        assert page.locator("li a[href='#work-around-it']:not(nav a, aside a)").count() >= 1
        assert page.locator("section#work-around-it").count() == 1
        assert page.locator("p.exercise a[download]").count() >= 1
        solution = page.locator("details", has_text="Solution").first
        assert not solution.locator("pre").first.is_visible()
        solution.locator("summary").click()
        assert solution.locator("pre").first.is_visible()


def test_a_figure_can_be_fitted_and_a_timeline_gives_its_reasons(page, site):
    page.visit(site / "mllama_outlines.html")
    figure = page.locator(".figure img").first
    assert figure.bounding_box()["width"] > PHONE
    figure.click()
    assert figure.bounding_box()["width"] < PHONE
    sweep = json.loads((NOTEBOOKS / "sweeps/mllama_outlines.json").read_bytes())
    reason = next(probe["detail"] for probe in sweep["probes"] if probe["outcome"] == "skip")
    legend = page.locator(".legend", has_text=reason[:40]).first
    assert legend.is_visible() and legend.evaluate("e => e.scrollWidth") < PHONE


def test_a_notebook_is_saved_from_disk(page, site):
    page.visit(site / "numpy_zipf.html")
    with page.expect_download() as saved:
        page.click("text=Download this notebook")
    assert saved.value.suggested_filename == "numpy_zipf.ipynb" and page.url.endswith(".html")
    assert saved.value.path().read_bytes() == (site / "downloads/numpy_zipf.ipynb").read_bytes()
    assert "Unpack the bugbook helpers" in ipynb.sources(ipynb.load(saved.value.path()), "code")[0]


def test_the_copy_button_takes_the_python_alone(page, site):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.visit(site / "gemma_embeds.html")
    bar = page.locator("div.magic", has_text="#| fails").first
    bar.locator("xpath=following-sibling::div[1]").locator(".copybtn").click()
    cell = next(cell for cell in catalog.find("gemma_embeds").cells if "#| fails" in cell.code)
    assert page.evaluate("navigator.clipboard.readText()").strip() == cell.body.strip()


def test_aligned_output_keeps_its_lines_and_a_message_wraps(page):
    row = "  ".join(["column"] * 20)
    page.visit(book_with_outputs({"text/plain": f"{row}\n{row}"}, {"text/plain": row}))
    table, message = page.locator("pre.output").evaluate_all("all => all.map(e => e.scrollWidth)")
    assert table > 2 * PHONE > PHONE > message
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE


def test_a_timelines_reasons_wrap_in_todays_form_and_in_the_first_releases(page):
    reason = "it will not install, " * 9
    svg = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'
    old = {"image/svg+xml": svg, "text/plain": f"toy\n  ? skip  0.9  {reason}\n\nBegan in 1.0."}
    new = {"text/plain": f"Began in 1.0.\nCannot tell on 0.9: {reason}"}
    page.visit(book_with_outputs(old, new, source='bugbook.timeline("a")'))
    legends = page.locator(".legend", has_text=reason)
    assert legends.evaluate_all(f"all => all.map(e => e.scrollWidth < {PHONE})") == [True] * 2


def test_tables_are_shown_and_nothing_from_a_library_runs(page):
    table = (
        "<style>body { display: none }</style><script>boom()</script><img src=x onerror=boom()>"
        "<table onclick=boom()><tr><th colspan=2>loss<tr><td>0.25<td><a href=javascript:boom()>x"
        "</a></table></div></article>\n```\n<iframe srcdoc='<script>boom()</script>'></iframe>"
    )
    svg = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="boom()"/>'
    png = next(
        output["data"]["image/png"]
        for cell in catalog.find("numpy_zipf").notebook["cells"]
        for output in cell.get("outputs", [])
        if "image/png" in output.get("data", {})
    )
    page.visit(
        book_with_outputs(
            {"text/html": table, "text/plain": "loss 0.25"},
            {"text/html": "<b>Only HTML</b>", "text/plain": "<IPython.core.display.HTML object>"},
            {"application/javascript": "boom()"},
            {"image/svg+xml": svg, "image/png": png},
            {"image/png": png},
        )
    )
    page.click(".rich td >> text=0.25")
    assert page.get_attribute(".rich th", "colspan") == "2"
    assert page.inner_text("article .rich b") == "Only HTML"
    assert "boom" not in page.content() and not page.locator("article iframe").count()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 2
    (figure,) = Path("site/figures").iterdir()  # No SVG, which could be opened by itself.
    assert figure.read_bytes() == base64.b64decode("".join(png))


def test_a_runs_book_shows_its_verdict_and_keeps_markup_as_text(page):
    markup = "<img src=x onerror=boom()></pre>``` {raw} [a](b)"
    rich = f"class A:\n    _repr_html_ = __repr__ = lambda _: {markup!r}\ndisplay(A())"
    cell = f"%%on broken\n{rich}\nraise OSError({markup!r} + chr(0))"
    notebook = ipynb.load(write_case("a.ipynb", cell, error=markup))
    directive = "```{raw} html\n<img src=x onerror=boom()>\n```"
    notebook["cells"].append(ipynb.new_cell("markdown", directive, "directive"))
    ipynb.save(notebook, Path("a.ipynb"))
    assert answer("run", "a.ipynb")["cases"][0]["status"] == "error"
    assert bugbook("book", "--from", "bugbook-results").returncode == 0
    for name, times in [("guide/errors.html", 1), ("a.html", 5)]:
        page.visit(f"bugbook-book/{name}")
        assert page.inner_text("article").count(markup) >= times
        assert not page.locator("article img, article a[href='b']").count()
    assert "In this run: error" in page.inner_text("article")


def test_other_peoples_cases_need_no_course(page):
    twins = 'new = bugbook.environment(like=broken, as_of="2025-02-01")'
    write_case("mine/my café #1.ipynb", twins, "%%on new\n1")
    assert bugbook("book", "mine").returncode == 0
    page.visit("bugbook-book/index.html")
    assert "how to read" not in page.inner_text("article")
    page.fill("#pasted", "ValueError: cannot halve")
    links = page.locator("article a:text('A toy'), .sidebar-tree a:text('1. A toy')")
    targets = links.evaluate_all("all => all.map(a => a.href)")
    assert targets == [Path("bugbook-book/my café #1.html").resolve().as_uri()] * 3
    page.click("#matches a")
    expect(page.locator("div.magic b").last).to_have_text("toy 1.0 as of 2025-02-01")
    with page.expect_download() as saved:
        page.click("text=Download this notebook")
    assert saved.value.suggested_filename == "my café #1.ipynb"
