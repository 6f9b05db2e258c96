"""The commands and code of the tutorial and of the README, taken from those pages, do what the pages show."""

import doctest
import os
import re
import shlex
import subprocess

import matplotlib.pyplot as plt
import numpy as np
import package  # noqa: F401
import pytest
from support import COMMAND, ROOT, TESTDATA, read

# The plane at x = 0.5 lies between two cells, and the jet is the same in both.
PLANE = read(TESTDATA / "expected/0.h5", "density")[12]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def follow_console(text):
    """Runs each command, and compares what it prints with the lines below it. "..." stands for any text."""
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*?)(?=^\$|\Z)", text, re.MULTILINE):
        script = f'h5stitch() {{ command {shlex.join(COMMAND)} "$@"; }}; ls() {{ command ls -C "$@"; }}; {command}'
        done = subprocess.run(["bash", "-ec", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(shown, done.stdout, flags), f"$ {command}\n{done.stdout}"
        assert (done.returncode != 0) == shown.startswith("error:"), command
        yield command


def follow_pycon(text, names):
    session = doctest.DocTestParser().get_doctest(text, names, "tutorial", None, 0)
    assert doctest.DocTestRunner().run(session, clear_globs=False) == (0, text.count(">>> "))
    names.update(session.globs)


def plotted():
    (mesh,) = plt.gcf().axes[0].collections
    return mesh.get_array()


@pytest.fixture(autouse=True)
def in_a_folder_like_the_source(tmp_path, monkeypatch):
    (tmp_path / "testdata").symlink_to(TESTDATA)
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_the_tutorial():
    (_, installation), *steps = blocks("docs/tutorial.md")
    assert "pip install" in installation
    names = {}
    for language, text in steps:
        if language == "console":
            assert len(list(follow_console(text))) == len(re.findall(r"^\$ ", text, re.MULTILINE))
        elif language == "pycon":
            follow_pycon(text, names)
        else:
            exec(text, names)
    np.testing.assert_array_equal(plotted(), PLANE)
    assert plt.imread("density.png").shape == plt.imread(ROOT / "docs/density.png").shape
    assert len(os.listdir("run")) == 10


def test_the_code_in_the_readme():
    for language, text in blocks("README.md"):
        if language == "python":
            exec(text, {})
    np.testing.assert_array_equal(plotted(), PLANE)
