"""Ranks 0 and 1 draw bars of the kind that the argument names, while rank 2 prints lines."""

import sys
import time

from mpi4py import MPI

world, kind = MPI.COMM_WORLD, sys.argv[1]
name = f"bar{world.rank}"


def steps():
    if world.rank == 2:
        for step in range(6):
            print("line", step)
            yield
    elif kind == "rich":
        from rich.progress import Progress

        with Progress(refresh_per_second=50) as progress:
            tasks = [progress.add_task(name + letter, total=6) for letter in "ab"]
            for _ in range(6):
                yield
                for task in tasks:
                    progress.advance(task)
    else:
        from tqdm import tqdm

        for _ in tqdm(range(6), name, mininterval=0):
            if kind == "nested":
                list(tqdm(range(2), "inner", leave=False, mininterval=0))
            yield


for step, _ in enumerate(steps()):
    time.sleep(0.03)
    if step == 5 and world.rank == 0:
        sys.stdin.readline()  # the test looks at the screen
    world.Barrier()
