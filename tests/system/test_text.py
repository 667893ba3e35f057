"""The same failure, and text that must stay text."""

from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bugbook.run import results
from bugbook.system import text

awkward = st.text("a `<>&|*_[]\\\n\r\x00\x1b\ud800é") | st.text()


@given(awkward)
def test_nothing_escapes_from_markdown(value):
    parse = MarkdownIt().parse
    assert [token.type for token in parse(text.fenced(value))] == ["fence"]
    assert [t.type for t in parse("x" + text.code_span(value))[1].children] == [
        "text",
        "code_inline",
    ]
    assert {token.type for token in parse("x" + text.escaped(value))[1].children} == {"text"}


@given(awkward)
def test_junit_is_well_formed_whatever_the_error_says(reason):
    tree = ElementTree.fromstring(results.junit([results.Result("a", "error", None, 1, reason)]))
    assert [element.tag for element in tree.iter()][2:] == ["testcase", "error"]
    assert (tree.find(".//error").text or "") == text.printable(reason)
