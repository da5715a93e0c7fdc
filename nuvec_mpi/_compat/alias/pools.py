"""Makes a pool of `mpi4py.futures` break, rather than hang, when one of its workers dies.

A real MPI kills the whole job then, so that package expects no error. Here the error ends
the pool's manager thread, and nobody would ever complete the futures that it held.

All that is used of `core` is private to mpi4py. Its names are looked up when it is imported, so
that a missing one fails at once, and the tests kill a worker during each function wrapped here.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from functools import wraps
from typing import Any
from weakref import WeakSet

from ..._api.comm import recovery
from ..._base.errors import Fault, MPIError


def guard(core: Any) -> None:
    """Wrap the parts of `mpi4py.futures._core` that an error passes through."""

    class TaskQueue(core.TaskQueue):  # type: ignore[misc]
        """Remembers the futures that the manager has taken."""

        def __init__(self) -> None:
            super().__init__()
            self.taken: WeakSet[Future[Any]] = WeakSet()

        def pop(self) -> Any:
            item = super().pop()
            if item is not None:
                self.taken.add(item[0])
            return item

    class Pool(core.Pool):  # type: ignore[misc]
        """Fails its futures if its manager fails."""

        def __init__(self, executor: Any, manager: Callable[..., None], *args: Any) -> None:
            @wraps(manager)
            def manage(pool: Any, *args: Any) -> None:
                try:
                    manager(pool, *args)
                except MPIError as error:
                    _break(pool, error)

            super().__init__(executor, manage, *args)

    def releasing(serve: Callable[..., Any]) -> Callable[..., Any]:
        """The other workers poll for orders. Have them fail too, when none can come."""

        @wraps(serve)
        def serve_or_release(comm: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                return serve(comm, *args, **kwargs)
            except Fault as error:
                if comm:
                    recovery.revoke(comm._live(), error.again())
                raise

        return serve_or_release

    execute = core.client_exec

    @wraps(execute)
    def client_exec(comm: Any, options: Any, tag: int, idle: Any, queue: Any) -> None:
        try:
            execute(comm, options, tag, idle, queue)
        except Fault:
            # Pools that share the workers would wait forever for one to be idle. Let them try.
            idle.extend(range(comm.Get_remote_size()))
            raise

    core.TaskQueue, core.Pool, core.client_exec = TaskQueue, Pool, client_exec
    for name in ("client_sync", "client_init", "client_exec", "client_stop"):
        setattr(core, name, releasing(getattr(core, name)))


def _break(pool: Any, error: MPIError) -> None:
    pool.size = pool.size or 0
    pool.broken(str(error))  # from now on `submit` raises; it also fails the queued futures
    for future in list(pool.queue.taken):
        if future.running():
            broken = BrokenExecutor(str(error))
            broken.__cause__ = error.with_traceback(None)
            future.set_exception(broken)
