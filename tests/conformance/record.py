"""A rank of a conformance job: `record.py FOLDER SCRIPT [ARG ...]`.

Runs a unittest script as `__main__`, and writes each test's outcome to FOLDER as soon as it
is known, so that a job that hangs or dies still shows how far it came.
"""

import contextlib
import json
import os
import runpy
import sys
import unittest

FOLDER = sys.argv[1]


def write(test, outcome, detail=""):
    name = getattr(test, "test_case", test).id()  # a subtest counts toward its test
    rank = sys.modules["mpi4py.MPI"].COMM_WORLD.Get_rank()
    with open(os.path.join(FOLDER, f"{rank}.jsonl"), "a") as file:
        print(json.dumps([name, outcome, detail]), file=file)


def cases_of(suite):
    for item in suite:
        yield from cases_of(item) if isinstance(item, unittest.TestSuite) else [item]


class Result(unittest.TestResult):
    def __init__(self, *args, **kwargs):
        super().__init__()

    def startTest(self, test):
        super().startTest(test)
        write(test, "unfinished")

    def addSuccess(self, test):
        write(test, "pass")

    def addSkip(self, test, reason):
        write(test, "skip", reason)

    def addError(self, test, err):
        write(test, "fail", self._exc_info_to_string(err, test))

    addFailure = addExpectedFailure = addError

    def addSubTest(self, test, subtest, err):
        if err is not None:
            self.addError(test, err)


class Runner(unittest.TextTestRunner):
    resultclass = Result

    def run(self, test):
        for case in cases_of(test):
            write(case, "not run")
        with open(os.devnull, "w") as self.stream.stream:
            return super().run(test)


if __name__ == "__main__":
    unittest.runner.TextTestRunner = Runner
    del sys.argv[:2]
    sys.path[0] = os.path.dirname(sys.argv[0])
    with contextlib.suppress(SystemExit):  # the outcomes are in the files
        runpy.run_path(sys.argv[0], run_name="__main__")
