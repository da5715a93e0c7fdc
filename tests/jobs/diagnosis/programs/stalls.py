"""A program for test_stalls.py. Each pair of ranks runs one of the cases that CASES names."""

import logging.handlers
import multiprocessing
import os
import queue
import subprocess
import sys
import threading
import time
from array import array
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

from rank_tools import attempt, comm, rank, reach, until

from nuvec_mpi import MPI

pair, first = comm.Split(rank // 2), rank % 2 == 0
#: Seconds for which a healthy rank keeps its partner waiting.
LONG = float(os.environ.get("LONG", "0"))


def in_thread(target, *args, daemon=True):
    thread = threading.Thread(target=target, args=args, daemon=daemon, name="helper")
    thread.start()
    return thread


def receive():
    return pair.recv(source=int(first))  # receive


def poll(done, pause=0.01):
    while not done():  # poll
        if pause:
            time.sleep(pause)


# Deadlocks that can be proven


def idle_thread_pool():
    with ThreadPoolExecutor(2) as pool:
        pool.submit(int).result()
        receive()


def idle_process_pools():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(int) == 0
        receive()


def idle_executor():
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(int).result()
        receive()


def log_listener():
    logging.handlers.QueueListener(queue.Queue()).start()
    receive()


# Stalls


def sleeping_thread():
    in_thread(time.sleep, 600)
    receive()


def future():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(receive).result()


def tight_polls():
    poll(pair.irecv(source=1).Test if first else lambda: pair.Iprobe(0), 0)


def slow_polls():
    poll(pair.irecv(source=1).Test if first else lambda: pair.Iprobe(0), 0.3)


def many_requests():
    requests = [pair.irecv(source=int(first), tag=tag) for tag in range(100)]
    poll(lambda: MPI.Request.Testall(requests) if first else MPI.Request.Testany(requests)[1], 0)


def polled_barrier():
    poll(pair.Ibarrier().Test) if first else receive()


def wrong_tag():
    pair.send(None, int(first), tag=1)
    poll(lambda: pair.iprobe(tag=2), 0.001)


def partition():
    request = pair.Precv_init(bytearray(8), 2, int(first), 0)
    request.Start()
    poll(lambda: request.Parrived(1))


def new_window():
    window = MPI.Win.Allocate(8, 8, comm=pair)
    window.tomemory()[:] = bytes(8)
    pair.Barrier()
    return window


def fetch(window, value=None):
    found = array("q", [0])
    window.Lock(1)
    window.Fetch_and_op(array("q", [value or 0]), found, 1, 0, MPI.SUM if value else MPI.NO_OP)
    window.Unlock(1)
    return found[0]


def remote_flag():
    window = new_window()
    poll(lambda: fetch(window), 0.001) if first else receive()


def own_flag():
    window = new_window()
    window.Lock_all()
    poll(window.Sync, 0)


def exposure():
    window = new_window()
    window.Post(pair.group.Incl([int(first)]))
    poll(window.Test)


# Healthy pairs: the first rank waits for the second


def healthy(work):
    def case():
        if first:
            in_thread(time.sleep, 600)
            poll(lambda: pair.iprobe(1))
            pair.send(receive(), 1)
            pair.send(None, 1, tag=9)  # or a listener would raise when this rank ends
        else:
            work()
            pair.send(None, 0)
            receive()

    return case


def repeat(step):
    end = time.monotonic() + LONG
    while time.monotonic() < end:
        step()


def with_listener(work):
    in_thread(lambda: pair.recv(source=0, tag=9))
    work()


def after_thread(target, *args):
    in_thread(lambda: (target(*args), pair.send(None, 1)))
    pair.recv(source=1)


def pool_task(pool):
    with pool:
        pool.submit(time.sleep, LONG).add_done_callback(lambda _: pair.send(None, 1))
        pair.recv(source=1)


def slow_messages():
    in_thread(time.sleep, 600)
    for _ in range(int(LONG * 10)):
        request = pair.irecv(source=int(first))
        in_thread(lambda: (time.sleep(0.1), pair.send(None, int(first))))
        poll(request.Test)


def counting():
    window = new_window()
    if first:
        repeat(lambda: (fetch(window, 1), time.sleep(0.01)))
    pair.Barrier()


sleeps = healthy(lambda: (pair.iprobe(), with_listener(lambda: time.sleep(LONG))))
awaits_thread = healthy(lambda: with_listener(in_thread(time.sleep, LONG).join))
computes_between_polls = healthy(lambda: repeat(lambda: (sum(range(50_000)), pair.iprobe())))
runs_processes_between_polls = healthy(
    lambda: repeat(lambda: (subprocess.run([sys.executable, "-Sc", ""]), pair.iprobe()))
)
thread_computes = healthy(lambda: after_thread(repeat, lambda: sum(range(1000))))
thread_runs_process = healthy(lambda: after_thread(subprocess.run, ["sleep", str(LONG)]))
thread_pool_works = healthy(lambda: pool_task(ThreadPoolExecutor(1)))
process_pool_works = healthy(
    lambda: pool_task(ProcessPoolExecutor(1, multiprocessing.get_context("fork")))
)

case = os.environ["CASES"].split()[rank // 2]
attempt(case, globals()[case])
reach(rank)
until(*range(comm.size))
