"""Rank 0 hands short tasks to whichever worker is free."""

from mpi4py import MPI

TASKS = 1500
WORK, STOP = 1, 2


def collatz_steps(number):
    steps = 0
    while number != 1:
        number = 3 * number + 1 if number % 2 else number // 2
        steps += 1
    return steps


def manage(comm):
    results, status = {}, MPI.Status()
    tasks, workers = list(range(1, TASKS + 1)), comm.size - 1
    while workers:
        result = comm.recv(source=MPI.ANY_SOURCE, tag=MPI.ANY_TAG, status=status)
        if result is not None:
            results[result["number"]] = result["steps"]
        if tasks:
            comm.send({"number": tasks.pop()}, dest=status.Get_source(), tag=WORK)
        else:
            comm.send(None, dest=status.Get_source(), tag=STOP)
            workers -= 1
    return results


def work(comm):
    result, status = None, MPI.Status()
    while True:
        comm.send(result, dest=0)
        task = comm.recv(source=0, tag=MPI.ANY_TAG, status=status)
        if status.Get_tag() == STOP:
            return
        result = {"number": task["number"], "steps": collatz_steps(task["number"])}


def solve(comm):
    return comm.bcast(manage(comm) if comm.rank == 0 else work(comm), root=0)


def is_right(comm, answer):
    return answer == {number: collatz_steps(number) for number in range(1, TASKS + 1)}
