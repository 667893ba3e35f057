"""`bugbook bisect`, over toy release histories on a loopback index."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest
from histories import CODE, RIGHT, SCRIPT, edges, write
from support import BUGGY, PROBE, SOUND, answer, bugbook, printed, refusal, write_case
from toy_index import ToyIndex

import bugbook as api
from bugbook.envs import installer, settings
from bugbook.system.errors import BugbookError


@pytest.mark.parametrize(
    "letters, expected",
    [
        ("gbbbbbgg", ["1.0", "2.0", "6.0", "7.0"]),
        ("bgbbgb", ["2.0", "3.0", "4.0", "5.0"]),
        ("gsbbssg", ["1.0", "3.0", "4.0", "7.0"]),
        ("ssbbb", [None, "3.0", "5.0", None]),
        ("bgccg", ["2.0", "3.0", "4.0", "5.0"]),
        ("ggxg", ["2.0", "3.0", "3.0", "4.0"]),
    ],
)
def test_boundaries_are_found(history, letters, expected):
    history(letters)
    assert edges("repro.py", "lib==3.0") == expected
    assert not list(Path(".home").glob("*/envs/*"))


def test_a_hang_is_a_failure_but_one_slow_run_is_not(history, tmp_path):
    history("ghg")
    assert edges("repro.py", "lib==2", "--timeout", 1) == ["1.0", "2.0", "2.0", "3.0"]
    once = f"import os, time\nif not os.path.exists(f := '{tmp_path}/log/once'):\n"
    Path("log").mkdir()
    Path("slow.py").write_text(once + "    open(f, 'w').close(); time.sleep(99)")
    found = answer("bisect", "slow.py", "lib==1", "--to", 1, "--timeout", 1, "--share=log")
    assert (
        found["status"] == "passes" and "runs with the dependencies of its day" in found["notes"][0]
    )


@pytest.mark.parametrize("letters, expected", [("bbbbb", [None, None]), ("gbbbg", ["1.0", "5.0"])])
def test_a_flaky_failure_gets_its_true_boundaries_and_its_rate(
    history, tmp_path, letters, expected
):
    history(letters)
    write(
        {
            "a/repro.py": f"""import lib, random
with open('{tmp_path}/log/runs' + str(lib.VERSION), 'a') as runs:
    runs.write('x')
    if random.Random(f'{{lib.VERSION}} {{runs.tell()}}').random() < 0.6: lib.half(4)"""
        }
    )
    Path("log").mkdir()
    found = answer("bisect", "repro.py", "lib==3.0", "-j", 1, "--share=../log", cwd="a")
    assert [found["status"], found["last_good"], found["first_fixed"]] == ["found", *expected]
    assert not found["last_good"] or "The bug showed in" in found["notes"][0]


def test_a_pass_that_turns_into_another_failure_gets_no_boundary(history, tmp_path):
    history("gbg")
    write({"a/repro.py": f"{SCRIPT}import os\nif lib.VERSION == 3: os.mkdir('{tmp_path}/log/d')"})
    Path("log").mkdir()
    done = bugbook("bisect", "repro.py", "lib==2.0", "--json", "--share=../log", cwd="a")
    found = json.loads(done.stdout)
    assert (done.returncode, found["status"], found["first_bad"]) == (1, "flaky", None)


def test_a_boundary_that_a_dependency_moved_is_laid_at_its_door(index):
    index.add("dep", "1.0", SOUND, day="2020-01-01")
    index.add("dep", "2.0", BUGGY, day="2024-01-15")
    index.add("bystander", "1.0", day="2020-01-01")
    index.add("bystander", "2.0", day="2024-02-15")
    for n, code in enumerate(["from dep import half"] * 2 + [SOUND], 1):
        index.add("lib", f"{n}.0", code, f"2024-0{n}-01", requires=["dep", "bystander"])
    Path("repro.py").write_text(SCRIPT)
    found = answer("bisect", "repro.py", "lib==2.0")
    assert (found["broken_by"], found["fixed_by"], found["constraint"]) == ("dep", "lib", None)
    assert "not lib that makes the difference but dep (1.0 passes, 2.0 fails)" in found["notes"][0]


def test_a_release_that_holds_a_dependency_back_is_the_fix(index):
    index.add("dep", "1.0", SOUND, day="2020-01-01")
    index.add("dep", "2.0", BUGGY, day="2023-01-01")
    for n, need in [(1, "dep"), (2, "dep<2")]:
        index.add("lib", f"{n}.0", "from dep import half", f"2024-0{n}-01", requires=[need])
    Path("repro.py").write_text(SCRIPT)
    found = answer("bisect", "repro.py", "lib==1.0")
    assert found["fixed_by"] == "lib" and "bisect dep==2.0 --with lib==1.0" in found["notes"][0]


def test_an_error_that_ends_only_a_thread_is_the_bug(history):
    history("gbg")
    write(
        {"repro.py": "import lib, threading\nthreading.Thread(target=lib.half, args=[4]).start()"}
    )
    assert edges("repro.py", "lib==2.0") == RIGHT


def test_a_dependency_with_no_wheel_points_to_allow_source(history, index):
    history("b")
    index.add("dep", "1.0")
    index.files["dep"][0]["filename"] = "dep-1.0.tar.gz"
    assert "no wheel of dep==1.0 for this system; --allow-source" in refusal(
        "bisect", "repro.py", "lib==1", "--with=dep"
    )


def test_a_release_that_passes_in_its_day_is_tried_with_todays_dependencies(index):
    index.add("dep", "1.0", SOUND, day="2020-01-01")
    index.add("dep", "2.0", BUGGY, day="2025-01-01")
    for n, code in enumerate(["from dep import half", SOUND], 1):
        index.add("lib", f"{n}.0", code, f"2024-0{n}-01", requires=["dep"])
    Path("repro.py").write_text(SCRIPT)
    found = answer("bisect", "repro.py", "lib==1.0")
    assert found["first_fixed"] == "2.0" and "through dep (1.0 passes" in found["notes"][0]


def test_a_backport_is_found_and_later_branches_that_lack_it_are_named(index):
    months = {
        "1.0": 1,
        "1.1": 2,
        "1.1.1": 3,
        "1.1.2": 3,
        "1.1.3": 9,
        "1.2": 4,
        "1.2.1": 5,
        "1.2.2": 9,
    }
    for version, month in months.items():
        index.add("lib", version, SOUND if month in (1, 9) else BUGGY, f"2023-0{month}-01")
    Path("repro.py").write_text(SCRIPT)
    said = bugbook("bisect", "repro.py", "lib==1.1").stdout
    assert "Fixed in 1.1.3" in said and "still bad: 1.2 to 1.2.1 (good from 1.2.2)." in said
    assert "lib!=1.1,!=1.1.1,!=1.1.2,!=1.2,!=1.2.1\n" in said


def test_a_bug_that_raises_nothing_is_found_by_its_warning_or_by_what_it_prints(history):
    warns = "kept = type('A', (), {'__del__': lambda _: 1 / 0})()\nhalf = lambda n: 0.25"
    history([SOUND, warns, SOUND])
    write({"ignored.py": "import lib, time\nprint(time.time(), f'{lib.VERSION}.0', lib.half(4))"})
    assert edges("ignored.py", "lib==2.0", "--match", "ignored") == RIGHT
    assert edges("ignored.py", "lib==2.0", "--good", "1.0") == RIGHT
    assert "--good 2.0 is bad" in refusal(
        "bisect", "ignored.py", "lib==2", "--good=2", "--match=ignored"
    )


def test_a_reworded_message_counts_and_real_doubt_is_shown(history):
    raises = "def half(n):\n    raise ValueError({!r})".format
    relayed = "def half(n):\n    error = ValueError('negative size')\n    raise error"
    history([SOUND, relayed, raises("cannot halve"), raises("halving is not supported"), SOUND])
    found = answer("bisect", "repro.py", "lib==3.0")
    assert (found["undecided_before"], found["last_bad"]) == (["2.0"], "4.0")
    assert "halving is not" in found["notes"][0] and "negative size" in found["notes"][1]
    assert all("cannot halve" in note and "--match" in note for note in found["notes"])


def test_an_old_release_gets_the_setuptools_of_its_day(history, index):
    index.add("setuptools", "60", files={"pkg_resources.py": ""})
    history(["g", "b", "import pkg_resources\n" + SOUND])
    assert edges("repro.py", "lib==2.0") == RIGHT


def test_dependencies_are_those_of_the_releases_day(index):
    index.add("dep", "1.0", "old = 1", day="2020-01-01")
    index.add("dep", "2.0", "", day="2024-01-01")
    for n, code in enumerate([SOUND, BUGGY, SOUND], 1):
        index.add(
            "lib", f"{n}.0", f"from dep import old\n{code}", f"202{n}-01-01", requires=["dep"]
        )
        # The companion comes out a week after its release.
        index.add("twin", f"{n}.0", f"v = '{n}.0'", f"202{n}-01-08")
    header = '# /// script\n# dependencies = ["twin==1.0", "lib>=9"]\n# ///\n'
    check = "import twin, importlib.metadata as m\nassert twin.v == m.version('lib')\n"
    Path("repro.py").write_text(header + check + SCRIPT)
    assert "twin.v ==" in answer("bisect", "repro.py", "lib==2.0")["traceback"]
    assert edges("repro.py", "lib==2.0", "--with", "twin=={v}") == ["1.0", "2.0", "2.0", "3.0"]


def test_an_older_python_does_not_pass_for_a_good_release(index):
    on_new_python = f"import sys\n{SOUND}if sys.version_info >= (3, 11): half = None"
    index.add("lib", "1.0", SOUND, "2021-05-01")
    index.add("lib", "2.0", on_new_python, "2021-06-01")
    index.add("lib", "3.0", on_new_python, "2024-01-01")
    Path("repro.py").write_text(SCRIPT)
    assert edges("repro.py", "lib==3.0")[:2] == ["1.0", "2.0"]
    index.add("lib", "2.5", SOUND, "2021-07-01", metadata=["Requires-Python: <3.10"])
    index.files["lib"][-1]["requires-python"] = "<3.10"
    found = answer("bisect", "repro.py", "lib==3")
    assert "together to fail: lib (2.5 passes, 3.0 fails) and python (3.9" in found["notes"][0]


@pytest.mark.parametrize(
    "ending",
    [
        "class T(unittest.TestCase):\n    def test(self): lib.half(4)\nunittest.main()",
        "try: lib.half(4)\nexcept Exception: sys.exit(1)",
        "if not hasattr(lib, 'half'): sys.exit(1)\nif lib.VERSION == 3: sys.exit(1)",
        "subprocess.check_call([sys.executable, '-c', 'import lib; lib.half(4)'])",
    ],
    ids=["unittest", "caught", "two exits", "child"],
)
def test_one_exit_status_for_two_causes_is_two_failures(history, ending):
    history("gsbg")
    Path("repro.py").write_text(f"import lib, subprocess, sys, unittest\n{ending}")
    assert edges("repro.py", "lib==3.0") == ["1.0", "3.0", "3.0", "4.0"]


def test_all_covers_the_range_without_prereleases_or_yanked_ones_unless_named(history, index):
    history("gbbg")
    index.add("lib", "2.5rc1", SOUND)
    index.add("lib", "2.6", SOUND, yanked=True)
    index.add("lib", "2.7", SOUND, tag="py3-none-win32")
    index.add("lib", "2.7", SOUND, tag="py36+-none-any")
    index.add("lib", "2.8", SOUND, requires=["toy==7"])
    found = answer("bisect", "repro.py", "lib==2.0", "--all", "--from", "2")
    details = {probe["version"]: probe["detail"] for probe in found["probes"]}
    assert list(details) == ["2.0", "2.7", "2.8", "3.0", "4.0"]
    assert "--allow-source" in details["2.7"] and "will not install" in details["2.8"]
    assert edges("repro.py", "lib==2.0", "--to", "2.6")[3] == "2.6"


def test_a_bug_that_comes_back_is_not_called_fixed(history, monkeypatch):
    history("bgb")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")  # The timeline's marks are not ASCII.
    said = bugbook("bisect", "repro.py", "lib==1.0", "--all").stdout
    assert "but back in 3.0" in said and "Fixed" not in said


def test_match_decides_what_is_the_same(history):
    history("gsbg")
    assert edges("repro.py", "lib==3.0", "--match", "half|no /?")[:2] == ["1.0", "2.0"]
    assert "expected way" in refusal("bisect", "repro.py", "lib==3.0", "--match", "zebra")


def test_an_index_with_a_password_and_no_dates_is_used(history, index, monkeypatch):
    history("gbg")
    index.html, index.login = True, "me:opensesame"
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    Path("uv.toml").write_text(f'index-url = "{index.url.replace("//", "//me:opensesame@")}"')
    done = bugbook("bisect", "repro.py", "lib==2.0")
    assert "Fixed in 3.0" in done.stdout and "no upload dates" in done.stdout
    assert "opensesame" not in done.stdout + done.stderr


def test_releases_are_listed_wherever_uv_finds_them(history, index, monkeypatch):
    history("gb")
    with ToyIndex() as other:
        other.add("lib", "3.0", SOUND, day="2024-01-03")
        other.html, other.login, other.fault = "dated", "me:opensesame", "fails once"
        text = f'[[index]]\nname = "my-own"\nurl = "{other.url}"'
        write({"uv.toml": f'index-strategy = "unsafe-best-match"\n{text}'})
        monkeypatch.setenv("UV_INDEX_MY_OWN_USERNAME", "me")
        monkeypatch.setenv("UV_INDEX_MY_OWN_PASSWORD", "opensesame")
        monkeypatch.setenv("UV_HTTP_RETRIES", "2")
        found = answer("bisect", "repro.py", "lib==2.0")
        other.shutdown()
    assert found["last_good"] == "1.0" and found["probes"][-1]["as_of"] == "2024-01-04"


def test_an_index_that_fails_midway_is_an_error_and_not_a_skip(history, index):
    history("gbg")
    del index.wheels["lib-3.0-py3-none-any.whl"]
    assert "package index" in refusal("bisect", "repro.py", "lib==2.0")


def test_a_case_is_bisected_by_its_probe_and_its_notebook_draws_the_recorded_sweep(index):
    write_case("a.ipynb", "print(bugbook.timeline('a'))\nbugbook.timeline('a')")
    assert edges("a") == [None, "1.0", "1.0", "2.0"]
    assert bugbook("sweep", "a").returncode == 0
    del index.wheels["toy-2.0-py3-none-any.whl"]
    assert bugbook("run", "a").returncode == 0
    assert "Fixed in 2.0" in printed("bugbook-results/a.ipynb")


def test_a_symptom_has_a_timeline_of_its_own(index):
    index.add("toy", "3.0", SOUND + "third = 1", day="2024-07-01")
    symptom = "%%on broken --fails AttributeError --symptom 'no third'\ntoy.third"
    write_case(
        "a.ipynb",
        "%%on broken --probe\nimport toy",
        PROBE,
        symptom,
        "bugbook.timeline('b', symptom='no third')",
        probe=None,
    )
    assert "Fixed in 3.0" in bugbook("sweep", "a").stdout and Path("sweeps/b.json").exists()


def test_the_maintainers_command_reproduces_it_with_uv_alone(history):
    history("gbg")
    found = answer("bisect", "repro.py", "lib==2.0", "--with", "toy")
    assert found["resolved"] == ["lib==2.0", "toy==1.0"] and found["constraint"] == "lib!=2.0"
    command = [installer.executable(), *shlex.split(found["reproduce"])[1:]]
    done = subprocess.run(command, env=settings.for_uv(), capture_output=True, text=True)
    assert "line 2" in done.stderr.splitlines()[-1] and found["python"].count(".") == 2


def test_in_a_notebook_advice_names_arguments_and_boundaries_have_labels(history, shell, capsys):
    history("ggbggg")
    with pytest.raises(BugbookError, match="add its package with companions="):
        api.bisect("repro.py", "toy==1.0")
    shell("bugbook.bisect('repro.py', 'lib==3.0')")
    shown = capsys.readouterr().out
    assert "1.0: not run; 2.0: good; 3.0: bad; 4.0: good; 5.0 to 6.0: not run (2)" in shown
    assert "every=True tests every release." in shown and "--all" not in shown


def test_the_markdown_keeps_an_error_as_text(index):
    index.add("lib", "1.0", "raise OSError('<b>|`\\x1b[1m\\0')")
    Path("repro.py").write_text("import lib  # ```")
    report = api.bisect("repro.py", "lib==1.0", companions=["toy<2"])
    assert "| `` OSError: <b>\\|`\\x00 `` |" in report.markdown()
    assert "bugbook bisect repro.py lib==1.0 '--with=toy<2'" in report.markdown()
    assert "````python" in report.markdown()


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["nope.py", "lib==1.0"], "no such script"),
        (["repro.py"], "name a release"),
        (["repro.py", "lib"], "does not name a release"),
        (["repro.py", "nolib==1.0"], "unknown package 'nolib'"),
        (["repro.py", "lib==9"], "unknown release '9' of lib; the newest are 1.0, 2.0"),
        (["repro.py", "toy==1.0"], "imports lib; add its package with --with"),
        (["repro.py", "lib==1.0", "--from", "2.0"], "not between"),
        (["repro.py", "lib==1.0", "--with=-e ."], "nor a folder with a project"),
        (["repro.py", "lib==1.0", "--with", "-r", "none.txt"], "no such requirements file"),
        (["repro.py", "lib==1.0", "--share", "none"], "no such file or folder"),
        (["--run", "no-such-tool", "lib==1.0"], "the command cannot be run"),
        (["repro.py", "lib==1.0", "--match", "("], "not a regular expression"),
    ],
)
def test_bad_input_gets_one_line(history, arguments, words):
    history("bg")
    assert words in refusal("bisect", *arguments)


def test_a_pytest_that_cannot_start_is_not_reported_as_the_bug(history, index):
    history("gg")
    index.add("pytest", "1.0", "raise AttributeError('__spec__')", day="2020-01-01")
    write({"repro.py": "def test_it(): pass"})
    assert answer("bisect", "repro.py", "lib==1.0")["status"] == "unsure"


def test_companions_in_step_count_as_part_of_the_release(history, index):
    check = "import base\nif base.v != VERSION: raise ImportError\n"
    history([check + CODE[letter] for letter in "bg"])
    for n in (1, 2):
        index.add("base", f"{n}.0", f"v = {n}", day=f"2024-01-0{n}")
    found = answer("bisect", "repro.py", "lib==1.0", "--with", "base=={v}")
    assert (found["fixed_by"], found["notes"]) == ("lib", [])
