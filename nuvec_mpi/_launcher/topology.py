"""This host's processors, and which of them each rank is bound to."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from .plan import Binding

#: For each unit, the file that lists a processor's neighbours in it, from that processor's folder.
UNITS = {
    "hwthread": "",
    "core": "topology/thread_siblings_list",
    "l1cache": "cache/index0/shared_cpu_list",
    "l2cache": "cache/index2/shared_cpu_list",
    "l3cache": "cache/index3/shared_cpu_list",
    "numa": "node*/cpulist",
    "socket": "topology/core_siblings_list",
}
_FOLDER = "/sys/devices/system/cpu"


def allowed() -> list[int]:
    """Return the processors on which this process may run."""
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def groups(unit: str) -> list[list[int]]:
    """Return the allowed processors of each core, socket or other unit. "" is the whole host."""
    import glob  # here, to keep start-up short

    found: dict[object, list[int]] = {}
    for cpu in allowed():
        # Where the system doesn't tell, each processor is a core, and all share the rest.
        key: object = cpu if unit in ("hwthread", "core") else None
        if UNITS.get(unit):
            for path in glob.glob(f"{_FOLDER}/cpu{cpu}/{UNITS[unit]}"):
                with suppress(OSError), open(path) as file:
                    key = file.read()
        found.setdefault(key, []).append(cpu)
    return list(found.values())


def assign(binding: Binding, count: int) -> list[list[int]]:
    """Return the processors for each of `count` ranks. Too many ranks start again at the first."""
    domains, units = groups(binding.spread), groups(binding.unit)
    inside = [[unit for unit in units if set(unit) & set(domain)] for domain in domains]
    used = [0] * len(domains)
    width = binding.width or 1
    shares = []
    for rank in range(count):
        index = rank // binding.run % len(domains)
        own = [inside[index][(used[index] + i) % len(inside[index])] for i in range(width)]
        used[index] += width
        shares.append(sorted({cpu for unit in own for cpu in unit}))
    return shares
