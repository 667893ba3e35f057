"""`constraints` on generated installations, whose contents the test knows."""

import random
import sys
import tempfile
import warnings
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from unittest import mock

from packaging.requirements import Requirement
from workaround import constraints

RELEASES = [
    "broken",
    "fixed",
    "held_back",
    {"requirements": ["pandas==2.0.2"]},
    {"requirements": ["pandas==2.1.1"]},
]
VERSIONS = ["1.0", "2.4.0+cpu", "3.0rc1", "1!2.0", "2024.1", "0.3.post1", "1.0.dev3", "0.23ubuntu1"]
HARMLESS = [
    "numpy",
    "numpy (>=1.20.3)",
    "NumPy>=1.21,<3",
    "numpy-financial>=2",
    "numpydoc>=2",
    "torch>=1.8.*",
    'numpy>=2; extra == "new"',
    'numpy>=2.1; python_version >= "3.13"',
]


@contextmanager
def installation(*folders):
    """Each folder is a list of (name, version, requirements). Together they replace sys.path."""
    with tempfile.TemporaryDirectory() as root:
        for number, packages in enumerate(folders):
            for at, (name, version, needs) in enumerate(packages):
                info = Path(root, str(number), f"package{at}-0.dist-info")
                info.mkdir(parents=True)
                lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
                lines += [f"Requires-Dist: {need}" for need in needs]
                if name:  # An interrupted uninstall can leave an empty folder.
                    (info / "METADATA").write_text("\n".join(lines) + "\n")
        path = [str(Path(root, str(number))) for number in range(len(folders))]
        with mock.patch.object(sys, "path", path), warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            yield


def refusal():
    try:
        text = constraints()
    except ValueError as error:
        return str(error)
    raise AssertionError(f"it returned {text!r}")


def test_the_real_installation():
    lines = {line.name: line for line in map(Requirement, constraints().splitlines())}
    numpy = lines.pop("numpy").specifier
    assert "1.26.4" in numpy and "2.0.0" not in numpy and "pandas" in lines
    assert len(lines) == len(list(metadata.distributions())) - 1
    for name, line in lines.items():
        assert str(line.specifier) == "==" + metadata.version(name)


def test_the_first_copy_of_each_package_is_pinned():
    rng = random.Random(0)
    for _ in range(100):
        folders, expected = [], {}
        for _ in range(rng.randint(1, 3)):
            packages = [(None, None, [])] if rng.random() < 0.3 else []
            for number in rng.sample(range(8), rng.randint(1, 6)):
                name = rng.choice(["my-lib", "My_Lib", "my.lib"]) + str(number)
                version = rng.choice(VERSIONS)
                packages.append((name, version, rng.sample(HARMLESS, 2)))
                expected.setdefault(f"my-lib{number}", version)
            if rng.random() < 0.5:
                packages.append(("numpy", rng.choice(["1.24.4", "2.0.0", "2.2.3"]), []))
            folders.append(packages)
        with installation(*folders):
            lines = constraints().splitlines()
        lines.remove("numpy<2")
        pins = [Requirement(line) for line in lines]
        assert sorted(pin.name for pin in pins) == sorted(expected)
        for pin in pins:
            (specifier,) = pin.specifier
            assert specifier.operator in ("==", "===") and specifier.version == expected[pin.name]


def test_a_package_that_needs_numpy_2_is_refused():
    for need in ["numpy>=2", "NumPy (>=2.0.0)", "numpy~=2.1", 'numpy>=2; python_version > "3"']:
        with installation([("numpy", "2.1.0", []), ("modern", "1.0", [need])]):
            assert "modern" in refusal()


def test_an_older_numpy_that_is_installed_can_stay():
    with installation([("numpy", "1.24.4", []), ("old", "1.0", ["numpy<1.25"])]):
        assert constraints() == "numpy<2\nold==1.0\n"


def test_a_python_without_numpy_1_is_refused():
    with mock.patch.object(sys, "version_info", (3, 13, 0)):
        assert "Python" in refusal()
