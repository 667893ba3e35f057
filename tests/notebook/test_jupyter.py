"""Pinned cells as a reader meets them: in a Jupyter kernel, on the oldest and newest IPython."""

import os
import re
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from jupyter_client import KernelManager
from support import ROOT, until, venv

from bugbook.envs import pythons
from bugbook.system.text import printable

pytestmark = pytest.mark.real
DECLARE = """import bugbook
old = bugbook.environment("packaging==22.0", "tqdm", python="{}", as_of="2023-01-01")"""
PARSE = "from packaging.version import Version\nVersion('one')"


@dataclass
class Ran:
    text: str = ""  # Streams, prompts and tracebacks.
    error: str = ""
    shown: list = field(default_factory=list)


class Notebook:
    """Speaks to a kernel as Jupyter's front end does."""

    def __init__(self, host, python, folder):
        self.declaration = DECLARE.format(python)
        self.manager = KernelManager(transport="ipc", ip=str(folder / "s"))
        self.manager.kernel_spec.argv = [host, "-m", "ipykernel", "-f", "{connection_file}"]
        env = os.environ | {"PYTHONPATH": str(ROOT / "helpers"), "IPYTHONDIR": str(folder)}
        self.manager.start_kernel(cwd=folder, env=env)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(120)

    def run(self, code, types=None, when_printed=None):
        """`types` are the reader's answers. Without them, no one can type, as under papermill."""
        ran = Ran()

        def prompt(message):
            ran.text += message["content"]["prompt"]
            answer = types.pop(0)
            answer() if callable(answer) else self.client.input(answer)

        def output(message):
            content = message["content"]
            ran.text += printable(content.get("text", "") + "\n".join(content.get("traceback", ())))
            if "data" in content:
                ran.shown.append(content["data"])
            if when_printed and content.get("text"):
                when_printed(content["text"])

        reply = self.client.execute_interactive(
            code,
            allow_stdin=types is not None,
            stop_on_error=False,
            timeout=300,
            output_hook=output,
            stdin_hook=prompt,
        )
        assert not types, ran.text
        ran.error = reply["content"].get("ename", "")
        return ran

    def ok(self, code, **options):
        ran = self.run(code, **options)
        assert not ran.error, ran.text
        return ran.text

    def tab(self, code):
        """The texts that the cell could become."""
        found = self.client.complete(code, reply=True, timeout=300)["content"]
        return [code[: found["cursor_start"]] + match for match in found["matches"]]

    def shift_tab(self, code, **options):
        found = self.client.inspect(code, reply=True, timeout=300, **options)["content"]
        return printable(found["data"].get("text/plain", ""))


@pytest.fixture(scope="module", params=["oldest", "newest"])
def notebook(request, tmp_path_factory):
    """The pinned Python decides which IPython the overlay has, so that is old or new as well."""
    folder, host = tmp_path_factory.mktemp("j"), sys.executable
    versions = [f"3.{minor}" for minor in range(7, 20) if pythons.installed(f"3.{minor}")]
    if request.param == "oldest":
        needs = ("ipython==7.34.0", "ipykernel==6.17.1", "uv", "packaging", "tomli")
        host = str(venv(folder / "host", *needs))
        shutil.copytree(Path(sys.prefix, "etc/ipython"), folder / "host/etc/ipython")
    notebook = Notebook(host, versions[0 if request.param == "oldest" else -1], folder)
    notebook.folder = folder
    try:
        notebook.ok(notebook.declaration)
        yield notebook
    finally:
        notebook.client.stop_channels()
        notebook.manager.shutdown_kernel()


def test_a_plain_cell_does_not_load_ipython(notebook):
    code = "import sys\nprint('%s?' % 1, any('IPython' in name for name in sys.modules))"
    assert notebook.ok(f"%%on old --fresh\n{code}") == "1? False\n"
    assert "SyntaxError" in notebook.run("%%on old\nx = = 1").text
    assert notebook.ok(f"%%on old\n{code}") == "1? False\n"


def test_tab_and_shift_tab_look_in_the_pinned_kernel(notebook):
    notebook.ok("%%on old\nimport packaging.version\n_ = 5\ndef save(weights): 'Keep them.'")
    cell = "%%on old --fails 'KeyError: é'\n#| alt: words\n"
    assert notebook.tab(f"{cell}packaging.version.Inv") == [
        f"{cell}packaging.version.InvalidVersion"
    ]
    page = notebook.shift_tab(f"{cell}save(")
    assert "save(weights)" in page and "Keep them." in page
    assert "def parse(" in notebook.shift_tab(f"{cell}packaging.version.parse", detail_level=1)
    assert notebook.shift_tab(f"{cell}nothing_here") == ""
    assert notebook.ok("%%on old\nprint(_)") == "5\n"
    assert notebook.tab("%%on ol") == ["%%on old"]
    assert notebook.tab("%%on old --ti") == ["%%on old --timeout"]
    assert notebook.tab("bugbook.load_ipy") == ["bugbook.load_ipython_extension"]


def test_help_magics_and_commands(notebook):
    notebook.ok("%%on old\nimport packaging.version\nword = 'hi'")
    assert "return Version(version)" in notebook.ok("%%on old\npackaging.version.parse??")
    assert "Wall time" in notebook.ok("%%on old\n%time x = 6 * 7")
    assert "per loop" in notebook.ok("%%on old\n%timeit -n1 -r1 x + 1")
    assert notebook.ok("%%on old\n#| timeout: 99\n%%time\ny = x\ny").endswith("\n42\n")
    assert notebook.ok("%%on old\n%matplotlib inline\nsaid = !echo {word}\nsaid") == "['hi']\n"
    assert notebook.ok("%%on old\ndef f(own):\n    !echo {own} {{own}}\nf(1)") == "1 {own}\n"
    assert "22.0" in notebook.ok("%%on old\n%pip list")


def test_a_failure_inside_a_magic_is_the_cell_s_failure(notebook):
    text = notebook.ok(f"%%on old\n#| fails: InvalidVersion\n%%time\n{PARSE}")
    assert "cell, line 5\n    Version('one')\n  packaging/version.py" in text
    text = notebook.ok("%%on old --fails ZeroDivisionError\n\n%time 1 / 0")
    assert "cell, line 3\n    %time 1 / 0\nZeroDivisionError" in text


@pytest.mark.parametrize(
    "command",
    [
        "%pip install scipy",
        "!pip install -q scipy",
        "!cd . && /usr/bin/pip3 install scipy",
        "import sys\n!{sys.executable} -m pip install scipy",
        "said = !uv pip install scipy",
        "%%bash\necho\nconda install -y scipy",
    ],
)
def test_installing_points_at_the_line_to_edit(notebook, command):
    ran = notebook.run(f"%%on old\n{command}")
    assert ran.error == "CellFailed" and "in cell [1]" in ran.text
    assert "old = bugbook.environment('packaging==22.0', 'tqdm', 'scipy', python=" in ran.text


def test_a_pip_out_of_sight_stops_too(notebook):
    (notebook.folder / "get.sh").write_text(f"{sys.executable} -m pip install --no-index tomli")
    text = notebook.ok("%%on old\n!sh get.sh")
    assert "pip cannot change a pinned environment" in text or "No module named pip" in text


def test_top_level_await(notebook):
    ran = notebook.run("%%on old\nimport asyncio\nx = await asyncio.sleep(0, 3)\nx")
    if '"3.7"' in notebook.declaration:
        assert "SyntaxError" in ran.text
    else:
        assert ran.text == "3\n"


def test_input_and_passwords(notebook):
    code = "%%on old\nimport getpass\nprint(input('Name? '), len(getpass.getpass()))"
    assert notebook.ok(code, types=["Zoë", "abc"]) == "Name? Password: Zoë 3\n"
    assert "EOFError" in notebook.run(code).text


def test_breakpoint(notebook):
    code = "%%on old\ndef f(n):\n    breakpoint()\n    return n\nprint('got', f(20))"
    text = notebook.ok(code, types=["p n + 1", "where", "continue"])
    assert "21" in text and "got 20" in text and "inside/" not in text
    assert notebook.run(code, types=["quit"]).error == "Interrupted"
    assert notebook.ok(code) == "The debugger was skipped, since no one can type here.\ngot 20\n"


def test_breakpoint_above_the_last_expression_stops_in_the_cell(notebook):
    text = notebook.ok("%%on old --fresh\nx = 20\nbreakpoint()\nx + 1", types=["continue"])
    assert re.search(r"-> [34] ", text) and "--Return--" not in text and text.endswith("21\n")
    assert notebook.ok("# A comment\n%%on old\n%time y = _ * 2\ny").endswith("42\n")


def test_stepping_ends_with_the_cell(notebook):
    prompts = []

    def step():
        prompts.append(None)
        notebook.client.input("next")

    class Forever(list):
        def pop(self, _):
            return step

    text = notebook.ok("%%on old\nbreakpoint()\nx = 1\nx + 1", types=Forever())
    assert 1 < len(prompts) < 8 and "inside/" not in text and "2\n" in text


@pytest.mark.parametrize("debug", ["%debug", "%%on old\n%debug"])
def test_debug_opens_in_the_library_after_an_expected_failure(notebook, debug):
    notebook.ok(f"%%on old --fails InvalidVersion\n{PARSE}")
    text = notebook.ok(debug, types=["p version * 2", "up", "quit"])
    assert "packaging/version.py" in text and "'oneone'" in text and "inside/" not in text
    assert "no one can type" in notebook.ok(debug)


def test_debug_follows_the_latest_failure(notebook):
    notebook.run("where = 'host'; 1 / 0")
    notebook.run("%%on old\nwhere = 'pinned'; 1 / 0")
    assert "PINNED" in notebook.ok("%debug", types=["p where.upper()", "quit"])
    notebook.run("1 / 0")
    assert "HOST" in notebook.ok("%debug", types=["p where.upper()", "quit"])


def test_ipython_s_own_displays_and_progress_bars(notebook):
    code = "from IPython.display import HTML\nbar = display(HTML('a'), display_id=True)"
    ran = notebook.run(f"%%on old\n{code}\nbar.update(HTML('b'))")
    assert [data["text/html"] for data in ran.shown] == ["a", "b"]
    assert "3/3" in notebook.ok("%%on old\nfrom tqdm.auto import tqdm\nfor _ in tqdm('abc'): pass")


def test_output_comes_as_it_is_printed_and_an_interrupt_keeps_the_state(notebook):
    code = "%%on old\nimport time\nkept = 7\nprint('working...', end='')\ntime.sleep(600)"
    ran = notebook.run(code, when_printed=lambda _: notebook.manager.interrupt_kernel())
    assert ran.error == "Interrupted" and ran.text.startswith("working...")
    assert "KeyboardInterrupt" in ran.text and "cell, line" in ran.text
    assert "49" in notebook.ok("%debug", types=["p kept**2", "quit"])
    ran = notebook.run("%%on old\ninput()", types=[notebook.manager.interrupt_kernel])
    assert ran.error == "Interrupted"
    assert notebook.ok("%%on old\nkept") == "7\n"


def test_a_setup_cell_with_a_magic_is_repeated_after_a_crash(notebook):
    notebook.ok("%%on old --setup\nmade = !echo 1")
    notebook.ok("%%on old --fails SIGABRT\nimport os; os.abort()")
    assert notebook.tab("%%on old\nmad") == ["%%on old\nmade"]
    assert "no failure to debug" in notebook.ok("%debug", types=[])


def test_a_pinned_name_in_a_plain_cell_says_where_it_lives(notebook):
    notebook.ok("%%on old\nweights = 1")
    assert "make `%%on old` the first line" in notebook.run("weights").text


def test_after_a_restart_a_pinned_cell_says_what_to_run(notebook):
    pid = int(notebook.ok("%%on old\nimport os; os.getpid()"))
    notebook.manager.restart_kernel()
    notebook.client.wait_for_ready(120)
    until(lambda: not Path(f"/proc/{pid}").exists())
    assert "the folded one at the top" in notebook.run("%%on old\npass").text
    notebook.ok(notebook.declaration)
    assert notebook.ok("%%on old\n1") == "1\n"
