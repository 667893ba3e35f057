"""The same failure, and the same output."""

import pytest

from bugbook.kernel.failures import Failure, Frame
from bugbook.kernel.sameness import Likeness, is_expected, likeness
from bugbook.trials.drift import Drift

BOILERPLATE = (
    "Error invoking the compiler\nError code: 1\nDiagnostics:\n{}\nInvoked with: tool -o x"
)


def raised(message, name="OSError", own="f()", function="load", line="raise error"):
    frames = (Frame("a.py", 1, "<module>", own, True), Frame("lib.py", 9, function, line, False))
    return Failure(name, message, frames)


@pytest.mark.parametrize(
    "one, other",
    [
        ("cannot open '/tmp/a b/x.bin'", "cannot open '/var/q/y.bin'"),
        ("no file /tmp/x/a.bin here", "no file /home/z/q/b.bin here"),
        ("no folder tmpab_3x9zq", "no folder tmp77qq0a1b"),
        ("csrc/ops.cpp:185 : Check failed", "torch/csrc/ops.cpp:191 : Check failed"),
        ("<Foo at 0x7f12345678>", "<Foo at 0x55aabbccdd>"),
        ("bad token at line 3", "bad token at line 12"),
        ("<stdin>:34:11: error: bad", "<stdin>:36:9: error: bad"),
        ("not in version 1.2.3", "not in version 1.10.0"),
        ("boom\n*** Begin stack trace ***\n f()", "boom\n*** Begin stack trace ***\n g()"),
        ("expected {'a', 'b', 'c'}", "expected {'c', 'a', 'b'}"),
        ("Descriptors cannot not be created.", "Descriptors cannot be created."),
        ("size 128 must match 778", "size 2 must match 3"),
    ],
)
def test_incidental_differences_are_the_same_failure(one, other):
    assert likeness(raised(one), raised(other)) == Likeness.SAME
    assert likeness(raised(one), raised(other, "KeyError")) == Likeness.OTHER


@pytest.mark.parametrize(
    "one, other",
    [
        ("module 'linalg' has no attribute 'tril'", "module 'linalg' has no attribute 'triu'"),
        (BOILERPLATE.format("error: negative size"), BOILERPLATE.format("error: cannot legalize")),
        ("no support for read/write", "no support for input/output"),
    ],
)
def test_real_differences_are_not(one, other):
    assert likeness(raised(one), raised(other)) in (Likeness.DOUBTFUL, Likeness.OTHER)


def test_other_numbers_from_another_place_are_another_failure():
    one = raised("size 128 must match 778")
    assert likeness(one, raised("size 2 must match 3", function="save")) == Likeness.DOUBTFUL
    assert likeness(one, raised("size 2 must match 3", own="g()")) == Likeness.OTHER


def test_a_check_is_known_by_its_line_whatever_it_reports():
    one = raised("Mismatched elements: 1 / 3\n x: [0.25]", "AssertionError")
    assert likeness(one, raised("ACTUAL: [nan]", "AssertionError")) == Likeness.SAME
    assert likeness(one, raised(one.message, "AssertionError", own="g()")) == Likeness.OTHER


def test_an_exit_code_is_the_same_under_its_name_on_another_python():
    one, named, two = (raised(code, "SystemExit") for code in ("1", "ExitCode.FAILED", "2"))
    assert (likeness(one, named), likeness(one, two)) == (Likeness.SAME, Likeness.OTHER)


def test_a_written_version_must_be_that_version_though_a_path_need_not():
    failure = Failure("OSError", "/a/b/c.so needs numpy 9.9.9")
    assert is_expected(failure, "OSError: /x/y/z.so needs numpy 9.9.9")
    assert not is_expected(failure, "OSError: needs numpy 1.2.3")


@pytest.mark.parametrize(
    "printed, differs",
    [("7 s: np.float64(0.5000001)", False), ("7 s: 0.75", True), ("7 s: nan", True), ("", True)],
)
def test_a_drift_is_in_the_numbers_that_are_steady_and_differ(printed, differs):
    drift = Drift(["1 s: 0.5", "2 s: 0.5"], ["3 s: 0.6", "3 s: 0.6"])
    assert bool(drift.difference(printed)) == differs
