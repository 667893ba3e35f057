"""Inputs mean what they mean to uv and pip. The recipes are installed, to see what they hold."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import nbformat
import pytest
from histories import write
from hypothesis import given
from hypothesis import strategies as st
from support import PYTHON, answer, venv
from toy_index import ToyIndex, wheel

from bugbook.envs import installer
from bugbook.system.errors import BugbookError, Uninstallable
from bugbook.trials import ends, installs, reproducers
from bugbook.trials.inputs import Inputs

PROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\n'


@pytest.fixture
def private(index):
    """acme 1.0 to 4.0, each with a namesake on the default index, where `top` requires it."""
    with ToyIndex() as private:
        for version in ("1.0", "2.0", "3.0", "4.0"):
            private.add("acme", version, f"print('private {version}')")
            index.add("acme", version, f"print('public {version}')")
        index.add("acme", "9.0", "print('public 9.0')")
        index.add("top", "1.0", requires=["acme"])
        yield private
        private.shutdown()


def inputs(*companions, test="repro.py", sides=(), python=None):
    Path(test).touch()
    found = Inputs(reproducers.read(test), companions, python, False, sides)
    found.prepare(None)  # No project here needs a build.
    return found


def both(old, new, *companions):
    found = inputs(*companions, sides=(old, new))
    first = ends.recipe(found, found.sides[0])
    return found, first, ends.recipe(found, found.sides[1], first)


def of_day(found, *pins):
    return found.resolver.of_its_day([*pins, *found.requirements])


def printed(recipe, module="acme"):
    """What importing the module prints. Each call reuses the environment of the last."""
    python = Path(".env/bin/python").absolute()
    if not python.exists():
        venv(python.parents[1])
    installer.install(python.parents[1], "\n".join(recipe.pins), *recipe.options)
    return subprocess.check_output([python, "-Bc", f"import {module}"], text=True).strip()


def listed(found, name="acme"):
    return [str(release.version) for release in found.resolver.releases(name)]


def notebook(*cells):
    cells = list(map(nbformat.v4.new_code_cell, cells))
    nbformat.write(nbformat.v4.new_notebook(cells=cells), "a.ipynb")
    return "a.ipynb"


def uv(*words):
    """As the user runs it."""
    env = os.environ | {"UV_CACHE_DIR": os.path.abspath(".uv")}
    subprocess.run([installer.executable(), *words], env=env, check=True, capture_output=True)


def wheel_file(folder, name, version, code=""):
    Path(folder).mkdir(parents=True, exist_ok=True)
    path = Path(folder, f"{name}-{version}-py3-none-any.whl")
    path.write_bytes(wheel(name, version, {f"{name}/__init__.py": code}))
    return path


def explicit(url):
    return f'[[tool.uv.index]]\nname = "own"\nurl = "{url}"\nexplicit = true\n' + (
        '[tool.uv.sources]\nacme = { index = "own" }\n'
    )


@pytest.mark.parametrize("way", ["file", "option", "links", "notebook", "header", "settings"])
def test_a_private_dependency_is_never_replaced_by_its_namesake(private, index, way):
    test, companions = "repro.py", []
    if way == "file":
        write({"r.txt": f"--extra-index-url {private.url}"})
        companions = ["-r r.txt"]
    elif way == "option":
        companions = [f"--index={private.url}"]
    elif way == "links":
        wheel_file("les roues", "acme", "4.0", "print('private 4.0')")
        test = notebook("!pip install -q --no-index -f 'les roues' acme")
    elif way == "notebook":
        test = notebook(f"%pip install -i {private.url} acme", "%pip install toy")
    elif way == "header":
        lines = [
            "/// script",
            'dependencies = ["acme"]',
            *explicit(private.url).splitlines(),
            "///",
        ]
        write({test: "".join(f"# {line}\n" for line in lines)})
    else:
        write({"pyproject.toml": PROJECT + explicit(private.url)})
    found = inputs(*companions, test=test)
    assert printed(of_day(found, "top==1.0")) == "private 4.0" and listed(found)[-1] == "4.0"
    assert not [request for request in index.requests if "acme" in request]


@pytest.mark.parametrize("kind", ["uv.lock", "pylock.toml", "requirements.txt"])
def test_the_releases_between_two_sides_come_from_the_private_index(
    private, index, monkeypatch, kind
):
    private.login = "me:opensesame"
    monkeypatch.setenv("UV_INDEX_OWN_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OWN_PASSWORD", "opensesame")
    monkeypatch.setenv("LOGIN", private.login)
    private.add("toy", "0.1")  # An explicit index must not hide the default one's toy.
    for side, version in [("old", "1.0"), ("new", "4.0")]:
        needs = f'dependencies = ["top", "toy", "acme=={version}"]\n'
        write({"pyproject.toml": PROJECT + needs + explicit(private.url)})
        uv("export", "-o", "pylock.toml")
        url = private.url.replace("//", "//${LOGIN}@")
        write({"requirements.txt": f"--extra-index-url {url}\ntop==1.0\nacme=={version}"})
        shutil.copy(kind, side)
    write({"uv.toml": f'[[index]]\nname = "own"\nurl = "{private.url}"\nexplicit = true'})
    Path("pyproject.toml").unlink()
    index.requests.clear()
    found, old, new = both("old", "new")
    assert (printed(old), printed(new)) == ("private 1.0", "private 4.0")
    assert new.versions.get("toy", "2.0") == "2.0"
    assert listed(found) == ["1.0", "2.0", "3.0", "4.0"]
    between = found.resolver.resolve(["acme==3.0"], old.interpreter, prefer=old.pins)
    assert printed(old.taking(between.lines, between)) == "private 3.0"
    assert printed(found.resolver.resolve(["top"], old.interpreter)) == "private 4.0"
    assert not [request for request in index.requests if "acme" in request]
    kept = [path.read_text() for path in Path(".home").glob("*/settings/*")]
    assert "opensesame" not in repr((old, new, kept))


def test_each_side_keeps_its_own_index(private, index):
    write({"old": f"-i {index.url}\nacme==2.0\ntoy==1.0", "new": f"-i {private.url}\nacme==2.0"})
    _, old, new = both("old", "new")
    mixed = new.taking(["toy"], old)
    assert list(map(printed, (old, mixed, old))) == ["public 2.0", "private 2.0", "public 2.0"]


def test_a_freeze_takes_a_private_package_from_the_other_sides_index(private):
    write({"old": "acme==1.0\ntoy==1.0", "new": f"-i {private.url}\nacme==4.0"})
    found, old, _ = both("old", "new")
    assert printed(old) == "private 1.0" and "old names no index" in found.notes[0]


def test_a_pylock_without_indexes_gets_the_files_that_it_names(private):
    write({"r.in": "acme==2.0\ntoy"})
    uv("pip", "compile", "r.in", "--index", private.url, "-o", "pylock.toml")
    _, old, _ = both("pylock.toml", "pylock.toml")
    assert printed(old) == "private 2.0" and old.lines["toy"] == "toy==2.0"


def test_a_hash_keeps_a_namesake_out(private):
    digest = hashlib.sha256(private.wheels["acme-1.0-py3-none-any.whl"]).hexdigest()
    write({"old": f"acme==1.0 \\\n    --hash=sha256:{digest}"})
    with pytest.raises(BugbookError, match="does not have the hash"):
        printed(both("old", "old")[1])


@pytest.mark.parametrize("fault", ["failing", "slow", "login", 403, "no wheel", "cut", "no folder"])
@pytest.mark.parametrize("pin", ["acme==2.0", "top==1.0"])
def test_a_failing_index_is_an_error_and_never_a_skip(private, monkeypatch, fault, pin):
    monkeypatch.setenv("UV_HTTP_TIMEOUT", "1")
    private.fault, private.login = fault, "me:secret" if fault == "login" else None
    if fault == "no wheel":
        private.wheels.clear()
    elif fault == "cut":
        private.wheels = {name: data[:99] for name, data in private.wheels.items()}
    url = Path("absent").absolute().as_uri() if fault == "no folder" else private.url
    with pytest.raises(BugbookError, match="package index") as caught:
        printed(of_day(inputs(f"--extra-index-url {url}"), pin))
    assert not isinstance(caught.value, Uninstallable)


def test_a_wheel_that_a_local_index_has_lost_is_an_error():
    write({"own/acme/index.html": '<a href="acme-1.0-py3-none-any.whl">acme</a>'})
    with pytest.raises(BugbookError) as caught:
        of_day(inputs("-i own"), "acme==1.0")
    assert not isinstance(caught.value, Uninstallable)


def test_an_index_without_dates_still_supplies_a_dependency(private):
    private.html = True
    found = inputs(f"--extra-index-url {private.url}")
    assert printed(of_day(found, "top==1.0")) == "private 4.0"
    assert "acme gives no upload dates" in found.notes[0]


def test_local_versions_are_releases_of_their_own(index):
    versions = ["1.0", "1.0+a", "1.0+b"]
    for version in versions:
        index.add("acme", version, f"print('{version}')")
    found = inputs()
    assert listed(found) == versions
    assert [printed(of_day(found, f"acme=={v}")) for v in versions[::-1]] == versions[::-1]


def test_only_a_hardware_build_is_replaced_by_the_public_release():
    write({"old": "toy==1.0+cu121", "patched": "toy==1.0+ours"})
    found, old, _ = both("old", "old")
    assert old.pins == ("toy==1.0",) and "No index has toy 1.0+cu121" in found.notes[0]
    with pytest.raises(BugbookError, match="patched cannot be installed"):
        both("old", "patched")


def test_constraints_hold_except_on_the_release_under_test(index):
    index.add("top", "1.0", requires=["toy"])
    write({"sub/r.txt": "-c c.txt", "sub/c.txt": "toy==2.0\ntop==7.0\nunused==1"})
    found = inputs("-r sub/r.txt")
    assert of_day(found, "top==1.0").pins == ("top==1.0", "toy==2.0")
    assert "top==7.0 is not applied" in found.notes[0]


def test_pre_releases_markers_and_groups(index):
    index.add("lib", "1.0")
    index.add("lib", "2.0rc1")
    markers = f"toy==1.0; python_version == '{PYTHON}'\ntoy==2.0; python_version != '{PYTHON}'"
    groups = '[dependency-groups]\na = ["lib"]\nb = [{ include-group = "a" }]'
    write({"r.txt": f"--pre\n{markers}", "pyproject.toml": groups})
    found, old, new = both("r.txt", "today", "-r r.txt", "--group b")
    assert old.pins == new.pins == of_day(found).pins == ("lib==2.0rc1", "toy==1.0")


def test_a_lock_gives_its_default_groups_and_the_versions_for_an_extra(index):
    for name in ("checker", "docs", "fast"):
        index.add(name, "1.0")
    more = 'optional-dependencies = { x = ["fast"] }\n[tool.uv]\ndefault-groups = ["test"]\n'
    write(
        {
            "pyproject.toml": PROJECT
            + more
            + '[dependency-groups]\ntest = ["checker"]\ndoc = ["docs"]'
        }
    )
    uv("lock")
    index.add("fast", "2.0")
    assert both("uv.lock", "uv.lock")[1].pins == ("checker==1.0",)
    assert both("uv.lock", "uv.lock", ".[x]")[1].pins == ("checker==1.0", "fast==1.0")


def test_a_local_wheel_is_known_by_its_content():
    recipes = []
    for text in ("one", "two"):
        path = wheel_file("mes roues é", "acme", "1.0", f"print('{text}')")
        recipes.append(of_day(inputs(str(path))))
        assert printed(recipes[-1]) == text
    assert recipes[0] != recipes[1] and repr(recipes[0]) != repr(recipes[1])


def test_urls_need_no_name_and_git_keeps_its_subdirectory(index):
    write({"repo/sub/pyproject.toml": '[project]\nname = "inner"\nversion = "1"'})
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm one"
    subprocess.check_call(commit, shell=True, cwd="repo")
    git = f"git+{Path('repo').absolute().as_uri()}#subdirectory=sub"
    url = index.url.replace("simple", "files/toy-1.0-py3-none-any.whl")
    write({"pyproject.toml": PROJECT + f'dependencies = ["inner @ {git}"]'})
    uv("lock")
    uv("export", "-o", "pylock.toml")
    from_cell = of_day(inputs(test=notebook(f"%pip install '{git}' {url}")))
    assert from_cell.lines["toy"] == f"toy @ {url}"
    for recipe in (from_cell, *both("uv.lock", "pylock.toml")[1:]):
        assert recipe.lines["inner"].endswith("#subdirectory=sub")


def test_a_projects_sources_and_workspace_are_followed(private):
    needs = 'dependencies = ["near"]\noptional-dependencies = { a = ["app[b]"], b = ["toy"] }\n'
    workspace = 'near = { workspace = true }\n[tool.uv.workspace]\nmembers = ["libs/*"]'
    near = '[project]\nname = "near"\nversion = "1"\ndependencies = ["acme"]'
    root = PROJECT + needs + explicit(private.url) + workspace
    write({"app/pyproject.toml": root, "app/libs/x/pyproject.toml": near})
    found = inputs("./app[a]")
    assert found.local_names == {"app", "near"} and sorted(found.requirements) == ["acme", "toy"]
    assert printed(of_day(found)) == "private 4.0"


def test_colabs_freeze_is_read_and_what_it_cannot_have_is_stated(index):
    index.add("top", "1.0", requires=["google-colab", "toy"])
    index.add("google_colab", "1.0")
    freeze = (
        "# Made by pip freeze\ngoogle-colab @ file:///colabtools/dist/google_colab-1.0.0.tar.gz\n"
    )
    write({"old": freeze + "python-apt==0.0.0\nPyGObject==3.48.2\ntop==1.0\ntoy==1.0+cpu"})
    found, old, _ = both("old", "old")
    assert old.pins == ("top==1.0", "toy==1.0")
    assert all(
        name in " ".join(found.notes) for name in ("google-colab", "python-apt", "PyGObject")
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings_line_ends_and_odd_paths_change_nothing(encoding):
    wheel_file("é b/roues", "acme", "1.0")
    files = {
        "r.txt": "# é\n-r sub dir/a.txt # why\n-f roues\nacme \\\n ==1.0",
        "sub dir/a.txt": "toy<2",
    }
    write({"pyproject.toml": PROJECT + 'dependencies = ["toy<2"]'})
    uv("lock")
    for name, text in (files | {"uv.lock": Path("uv.lock").read_text()}).items():
        Path("é b", name).parent.mkdir(exist_ok=True)
        Path("é b", name).write_text(text, encoding=encoding, newline="\r\n")
    _, old, new = both("é b/r.txt", "é b/uv.lock")
    assert (old.pins, new.versions["toy"]) == (("acme==1.0", "toy==1.0"), "1.0")


@pytest.mark.parametrize(
    "name, text, words",
    [
        ("old.lock", '[[package]]\nname = "a"\n[metadata]\ncontent-hash = "0"', "poetry export"),
        ("Pipfile.lock", "{}", "pipenv requirements"),
        ("pdm.lock", "", "pdm export"),
        ("environment.yml", "name: a\ndependencies:\n  - numpy", "conda run"),
        ("list.txt", "numpy=1.26.4=py311h64a7726_0", "conda run"),
        ("freeze.txt", "numpy @ file:///croot/numpy_1708638617955/work", "conda run"),
        ("list.txt", "Package Version\n------- ---\ntoy 1.0", "--format=freeze"),
        ("r.txt", "--indx-url x", "--indx-url is not an option"),
        ("r.txt", "-c", "expected one argument"),
        ("r.txt", "-r r.txt", "include each other"),
        ("r.txt", "-c absent.txt", "no such requirements file"),
        ("r.txt", "toy=1.0", "not a requirement"),
        ("r.txt", "toy; pyton_version > '3'", "not a requirement"),
        ("r.txt", "acme-1.0-py3-none-any.whl", "nor a wheel"),
        ("r.txt", "--group absent", "does not exist"),
    ],
)
def test_what_is_not_read_is_refused_with_advice(name, text, words):
    write({name: text})
    for given_as in ({"sides": (name,)}, {}):
        with pytest.raises(BugbookError, match=words):
            inputs(*[] if given_as else [f"-r {name}"], **given_as)


def test_python_is_a_version_a_command_or_a_path(tmp_path):
    python = venv(tmp_path / "own", python="3.10")
    for given_as in ("3.10", "python3.10", str(python), "own"):
        assert of_day(inputs(python=given_as), "toy==1.0").minor == "3.10"
    for typo in ("3,10", "2.7", "absent/bin/python"):
        with pytest.raises(BugbookError, match="Python|--python"):
            inputs(python=typo)


def test_a_notebooks_other_commands_still_run_or_are_stated():
    cell = "!pip install -qU 'toy<2' --no-deps && echo hi; pip3 install lib[a] 2>&1 | tail -1"
    test = notebook(cell, "pip install lib==1", "%conda install numpy", "%%bash\npip install top")
    found = inputs(test=test)
    assert found.requirements == ["toy<2", "lib[a]", "lib==1", "top"]
    assert "--no-deps" in found.notes[0] and "conda install numpy" in found.notes[1]
    assert installs.taken_out(cell)[0].split()[:5] == ["!", "true", "&&", "echo", "hi;"]


@given(
    st.sampled_from(["%pip", "!pip3", "!python -m pip", "!{sys.executable} -m pip", "!uv pip"]),
    st.lists(
        st.sampled_from(["a", "'b>=1'", "\"c; os_name == 'posix'\"", "-q", "-U", "--retries 2"])
    ),
    st.sampled_from([" ", " \\\n  "]),
    st.sampled_from(["", " > /dev/null", " &> /dev/null", " 2>&1 | tail -n 1", "  # it's needed"]),
)
def test_an_install_line_gives_its_requirements_and_leaves_no_code(tool, words, space, end):
    code, commands = installs.taken_out(
        f"if x:\n  {tool} {space.join(['install', *words])}{end}\ny"
    )
    assert code == "if x:\n  pass\ny"
    named = [w[1:-1] or w for w in words if w[0] != "-"]
    assert installs.wanted(commands, Path()).requirements == list(dict.fromkeys(named))


def test_a_pin_keeps_the_extras_that_another_package_asks_of_it(index):
    index.add("lib", "1.0", requires=["toy; extra == 'x'"], metadata=["Provides-Extra: x"])
    index.add("top", "1.0", requires=["lib[x]"])
    write({"old": "top==1.0\nlib==1.0"})
    assert "toy" in both("old", "old")[1].lines


def test_only_a_version_that_the_other_sides_index_lacks_comes_from_the_default(private):
    private.add("toy", "0.1")
    write({"old": "acme==1.0\ntoy==1.0", "new": f"-i {private.url}\nacme==4.0"})
    found, old, _ = both("old", "new")
    assert printed(old) == "private 1.0" and "toy came from the default" in found.notes[1]


def test_the_first_extra_index_wins_and_none_is_lost(private, index):
    write({"r.txt": f"-i {index.url}\n--index {private.url}\n--index {index.url}/"})
    assert printed(of_day(inputs("-r r.txt"), "acme==1.0")) == "private 1.0"
    assert (
        printed(of_day(inputs(f"-i {private.url}", f"-i {index.url}"), "acme==2.0"))
        == "private 2.0"
    )


def test_a_lock_of_a_folder_of_wheels_lists_that_folder(private):
    for version in ("1.0", "2.0"):
        wheel_file("roues", "acme", version, f"print('folder {version}')")
    links = '[[tool.uv.index]]\nurl = "roues"\nformat = "flat"'
    write({"pyproject.toml": PROJECT + f'dependencies = ["acme"]\n{links}'})
    uv("export", "-o", "pylock.toml")
    Path("pyproject.toml").unlink()
    found, old, new = both("uv.lock", "pylock.toml")
    assert printed(old) == printed(new) == "folder 2.0" and listed(found) == ["1.0", "2.0"]


def test_a_pylock_gives_its_default_groups_and_no_extra():
    text = 'lock-version = "1.0"\ndefault-groups = ["main"]\n'
    for name, marker in [("toy", "'main' in dependency_groups"), ("absent", "'x' in extras")]:
        text += f'[[packages]]\nname = "{name}"\nversion = "1.0"\nmarker = "{marker}"\n'
    write({"pylock.toml": text})
    assert both("pylock.toml", "pylock.toml")[1].pins == ("toy==1.0",)


def test_constraints_can_be_at_a_url(index):
    index.wheels["c.txt"] = b"toy<2"
    found = inputs("toy", "-c " + index.url.replace("simple", "files/c.txt"))
    assert of_day(found).pins == ("toy==1.0",)


def test_an_ordinary_file_is_not_taken_for_another_format():
    path = wheel_file("work/dist", "acme", "1.0").absolute()
    write({"old": f"# From poetry.lock\n# and Pipfile\nacme @ {path.as_uri()}"})
    assert both("old", "old")[1].pins == (f"acme @ {path.as_uri()}",)


def test_a_cached_list_of_versions_decides_nothing_that_is_left_open(index):
    index.add("top", "1.0", requires=["toy"], day="2025-01-01")
    assert of_day(inputs(), "top==1.0").versions["toy"] == "2.0"
    index.add("toy", "3.0")
    assert of_day(inputs(), "top==1.0").versions["toy"] == "3.0"


def test_a_group_that_names_its_own_project_means_the_local_one():
    extra = 'optional-dependencies = { x = ["toy"] }\n'
    write({"pyproject.toml": PROJECT + extra + '[dependency-groups]\ntest = ["app[x]"]'})
    found = inputs("--group test")
    assert (found.local_names, found.requirements) == ({"app"}, ["toy"])


@pytest.mark.parametrize(
    "file, text",
    [
        ("a/pyproject.toml", "[project"),
        ("a/pyproject.toml", "[project]\nversion = '1'"),
        ("a/pyproject.toml", PROJECT + "dependencies = 'toy'"),
        ("a/pyproject.toml", PROJECT + "dependencies = ['toy >']"),
        ("a/pyproject.toml", PROJECT.replace(">=", "")),
        ("repro.py", "# /// script\n# dependencies = 'toy'\n# ///"),
        ("repro.py", "# /// script\n# requires-python = 3.9\n# ///"),
        ("repro.py", "# /// script\n# tool = 1\n# ///"),
    ],
)
def test_a_typo_in_a_project_or_a_header_is_refused(file, text):
    write({"a/pyproject.toml": PROJECT} | {file: text})
    with pytest.raises(BugbookError):
        inputs("./a")


def test_a_whole_search_and_a_command_by_hand_stay_on_the_private_index(private, index):
    private.add("acme", "5.0", "raise ValueError('new')")
    write({"repro.py": "import acme"})
    option = f"--extra-index-url {private.url}"
    assert answer("bisect", "repro.py", "acme==5.0", "--with", option)["last_good"] == "4.0"
    options = of_day(inputs(option), "acme").indexes.options
    uv("run", "--no-project", *options, "--with", "acme==4.0", "repro.py")
    assert not [request for request in index.requests if "acme" in request]


def test_an_interpreter_keeps_its_local_wheels_and_its_exact_builds(index, tmp_path):
    path = wheel_file("roues", "acme", "1.0", "print('local')").absolute()
    venv(tmp_path / "own", str(path), "toy==1.0")
    index.add("acme", "1.0", "print('public')")
    index.add("toy", "1.0+other")
    old = both("own", "own")[1]
    assert printed(old) == "local" and old.lines["toy"] == "toy==1.0"
    shutil.rmtree("roues")
    found, old, _ = both("own", "own")
    assert old.pins == ("toy==1.0",) and "acme is left out" in found.notes[0]
