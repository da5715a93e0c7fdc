"""Follows docs/tutorial.md as its reader does, one section at a time.

A `python` block is saved under the name that the text gives it, and a `diff` block edits that file.
The commands of a `console` block must print the lines that it shows, and fail only if it shows an
error. A command that ends in `&` runs on until the end of its block.
"""

import itertools
import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from harness import LAUNCHER, start, wait_until

PAGE = Path(__file__).parents[3].joinpath("docs/tutorial.md").read_text()
SECTIONS = {text.splitlines()[0]: text for text in PAGE.split("\n## ") if "```python" in text}
BLOCK = re.compile(r"(?:`(\w+\.py)`:\n\n)?^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PROGRAMS = {"nuvec-mpirun": LAUNCHER, "python": [sys.executable]}
# Ids, hosts and times, and the path of Python, differ from run to run.
VARYING = re.compile(r"^job \w+|(?<=ranks on ).*(?= \w+\.py$)|\(\S+, pid \d+\)|\(\S+ s so far\)")


def launch(command, folder, *more):
    words = shlex.split(command)
    variables = list(itertools.takewhile(lambda word: "=" in word, words))
    words = [part for word in words[len(variables) :] for part in PROGRAMS.get(word, [word])]
    return start([], words, more, cwd=folder, env=dict(pair.split("=") for pair in variables))


def missing(shown, result):
    printed = {VARYING.sub("", line) for line in (result.out + result.err).splitlines()}
    return [line for line in shown if VARYING.sub("", line) not in printed]


def check_commands(block, folder):
    first, *shown = block.replace("$ ", "").splitlines()
    if first.endswith(" &"):
        second, *shown = shown
        with launch(first.removesuffix(" &"), folder) as job:
            # The pid leaves the jobs of other tests out of the listing.
            assert wait_until(
                lambda: not missing(shown, launch(second, folder, job.pid).wait()), 30
            )
    else:
        result = launch(first, folder).wait()
        assert not missing(shown, result), result.err
        assert result.code == (1 if "Error: " in block else 0), result.err


def apply_diff(block, program):
    old, new = ("".join(re.findall(rf"^\{sign}(.*\n)", block, re.MULTILINE)) for sign in "-+")
    source = program.read_text()
    assert source.count(old) == 1
    program.write_text(source.replace(old, new))


def follow(section, folder):
    for name, language, block in BLOCK.findall(section):
        if language == "python":
            program = folder / name
            program.write_text(block)
        elif language == "diff":
            apply_diff(block, program)
        else:
            check_commands(block, folder)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("heading", SECTIONS)
def test_section(heading, tmp_path):
    if "--status" in SECTIONS[heading] and not os.path.isdir("/proc/self"):
        pytest.skip("--status needs /proc")
    follow(SECTIONS[heading], tmp_path)


@pytest.mark.slow
def test_wrong_output_is_noticed(tmp_path):
    with pytest.raises(AssertionError):
        follow(SECTIONS["Run a program"].replace("add up to 3", "add up to 4"), tmp_path)
