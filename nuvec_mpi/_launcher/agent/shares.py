"""Each rank's share of its host: the processors that it is bound to, and its number of threads."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .. import topology
from ..plan import Binding

#: OpenBLAS, MKL, BLIS, numexpr and PyTorch follow the first unless they have a variable of their
#: own. Setting theirs too would overrule a program that sets OMP_NUM_THREADS for itself.
_SET = ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_OTHERS = tuple(
    f"{library}_NUM_THREADS"
    for library in ("OPENBLAS", "GOTO", "MKL", "MKL_DOMAIN", "BLIS", "NUMEXPR", "NUMBA")
)
#: Our own value, by which a job that a rank starts knows that the user has not chosen it.
_OURS = "NUVEC_MPI_THREAD_SHARE"


class Shares:
    """Divides this host among `ranks`. `say` tells the user something."""

    def __init__(self, ranks: list[int], binding: Binding, say: Callable[[str], object]) -> None:
        self._allowed = topology.allowed()
        self._binding = binding
        shares = [self._allowed] * len(ranks)
        host = os.uname().nodename
        if binding.unit and sys.platform != "linux":
            say(f"warning: not binding the ranks of {host}, since only Linux can")
        elif binding.unit:
            wanted = topology.assign(binding, len(ranks))
            needed = len(ranks) * (binding.width or 1)
            has = len(topology.groups(binding.unit))
            crowded = needed > has and (binding.width or binding.unit in ("core", "hwthread"))
            if binding.insist or not crowded:
                shares = wanted
            if crowded:
                result = "share them" if binding.insist else "are not bound"
                units = f"{needed} {binding.unit}s, but {host} has {has}"
                say(f"warning: the binding needs {units}, so its ranks {result}")
        self._cpus = dict(zip(ranks, shares, strict=True))
        self._sharing = Counter(map(tuple, shares))
        if binding.report:
            for rank, cpus in self._cpus.items():
                say(f"rank {rank} runs on {host}, processors {','.join(map(str, cpus))}")

    @contextmanager
    def given_to(self, rank: int, env: dict[str, str]) -> Iterator[None]:
        """Put the rank's threads in `env`, and bind the process that is started in this block."""
        self._set_threads(self._cpus[rank], env)
        if sys.platform == "linux" and self._cpus[rank] != self._allowed:
            os.sched_setaffinity(0, self._cpus[rank])
            try:
                yield
            finally:
                os.sched_setaffinity(0, self._allowed)
        else:
            yield

    def _set_threads(self, cpus: list[int], env: dict[str, str]) -> None:
        outer = env.pop(_OURS, "")
        chosen = [name for name in _SET if env.get(name, "") not in ("", outer)]
        if chosen or any(map(env.get, _OTHERS)):
            return
        # Slurm need not confine us to what it has allocated, and a rank's job shares its share.
        limits = [
            int(text) for text in (outer, env.get("SLURM_CPUS_ON_NODE", "")) if text.isdecimal()
        ]
        sharing = self._sharing[tuple(cpus)]
        threads = min([len(cpus) // sharing, *(limit // len(self._cpus) for limit in limits)])
        if self._binding.unit in ("", "core", "hwthread"):
            threads = self._binding.width or threads
        env.update(dict.fromkeys((*_SET, _OURS), str(max(threads, 1))))
