"""A program for test_start_up.py."""

import resource
import sys

from nuvec_mpi._runtime.placement import join_star

rank, port, hard = map(int, sys.argv[1:])


def join(rank):
    try:
        return join_star(rank, 30, f"127.0.0.1:{port}", 10, b"k" * 16).size
    except Exception as error:
        return error


if rank == 0:
    resource.setrlimit(resource.RLIMIT_NOFILE, (16, hard))
    print(join(0))
else:
    from concurrent.futures import ThreadPoolExecutor

    print(*set(map(str, ThreadPoolExecutor(29).map(join, range(1, 30)))))
