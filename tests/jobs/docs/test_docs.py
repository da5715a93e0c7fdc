"""Runs the examples in the README and the manual, and checks their links.

Every `python` block is a whole program, and must succeed. A comment on its first line may give the
command, as in `# nuvec-mpirun -n 3 python app.py`; the default is four ranks. `# prints: TEXT` is a
line that its output must have. A block whose first line starts with `# Fragment` is only compiled.

A block that starts with `$ nuvec-mpirun` and a program in examples/ must print the lines it shows.
"""

import ast
import re
import shlex
import sys
from pathlib import Path

import pytest
from harness import LAUNCHER, free_port, start

import nuvec_mpi

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"# ((?:nuvec-mpirun|python) (?:.* )?(\w+\.py))\n")
PROGRAMS = {"nuvec-mpirun": LAUNCHER, "python": [sys.executable]}


def blocks(wanted):
    """Return the fenced blocks whose language and text are `wanted`, named by page and line."""
    found = []
    for page in PAGES:
        if page.name == "tutorial.md":  # its programs have bugs; test_tutorial.py runs them
            continue
        text = page.read_text()
        for match in FENCE.finditer(text):
            if wanted(match[1], match[2]):
                line = text.count("\n", 0, match.start()) + 1
                found.append(pytest.param(match[2], id=f"{page.name}:{line}"))
    assert found
    return found


def run(command, folder):
    words = [part for word in shlex.split(command) for part in PROGRAMS.get(word, [word])]
    return start([], words, cwd=folder).wait()


def check_example(source, folder):
    compile(source, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if source.startswith("# Fragment"):
        return
    given = COMMAND.match(source)
    command, name = given.groups() if given else ("nuvec-mpirun -n 4 python app.py", "app.py")
    (folder / name).write_text(re.sub(r"localhost:\d+", f"localhost:{free_port()}", source))
    result = run(command, folder)
    assert result.code == 0, result.err
    for line in re.findall(r"# prints: (.*)", source):
        assert line in result.out.splitlines()


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("source", blocks(lambda language, _: language == "python"))
def test_example(source, tmp_path):
    check_example(source, tmp_path)


@pytest.mark.parametrize(
    "source",
    [
        "from mpi4py import MPI\nassert MPI.COMM_WORLD.rank != 3\n",
        "# python app.py\nprint(1)  # prints: 2\n",
        "# Fragment\ndef\n",
    ],
)
def test_a_wrong_example_is_noticed(source, tmp_path):
    with pytest.raises((AssertionError, SyntaxError)):
        check_example(source, tmp_path)


@pytest.mark.parametrize(
    "transcript", blocks(lambda _, text: re.match(r"\$ nuvec-mpirun .* examples/", text))
)
def test_transcript(transcript):
    command, *shown = transcript.splitlines()
    result = run(command.removeprefix("$ "), ROOT)
    assert sorted((result.out + result.err).splitlines()) == sorted(shown)


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_every_page():
    linked = set(re.findall(r"\]\((docs/\w[\w-]*\.md)", prose(PAGES[0])))
    assert linked == {f"docs/{page.name}" for page in PAGES[1:]}


def test_the_settings_page_has_every_variable_and_addition():
    page = (ROOT / "docs/settings.md").read_text()
    package = Path(nuvec_mpi.__file__).parent
    source = "".join(path.read_text() for path in package.rglob("*.py"))
    named = re.findall(r"NUVEC_MPI_([A-Z]\w+)", source)
    read = re.findall(r'self\._\w+\("([A-Z_]+)"', (package / "_base/settings.py").read_text())
    assert set(re.findall(r"NUVEC_MPI_([A-Z]\w+)", page)) == {*named, *read}
    assert [name for name in nuvec_mpi.__all__ if f"`{name}" not in page] == []
