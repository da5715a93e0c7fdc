"""A program for test_spawning.py."""

import os
import sys
import time

from mpi4py import futures


def after(event, action, argument):
    while not os.path.exists(__file__ + event):
        time.sleep(0.01)
    action(argument)


if __name__ == "__main__":
    with eval(sys.argv[1], vars(futures)) as pool:
        if pool is not None:
            assert list(pool.map(abs, [-1, -2, -3])) == [1, 2, 3]
            jobs = [pool.submit(after, ".queued", os._exit, 5)]
            jobs += [pool.submit(after, ".broken", abs, 0) for _ in range(3)]
            open(__file__ + ".queued", "w").close()
            errors = [future.exception(10) for future in jobs]
            open(__file__ + ".broken", "w").close()
            assert isinstance(errors[0], futures.BrokenExecutor), errors
            assert isinstance(errors[-1], futures.BrokenExecutor), errors
            try:
                pool.submit(abs, 0)
            except futures.BrokenExecutor as error:
                print(error)
