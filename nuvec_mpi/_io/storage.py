"""Moving bytes between one process and a file: all of them, or an error that says why not.

To *sieve* is to write many short runs by reading their whole span, changing it and writing it back.
That is safe only under a lock that excludes every other writer, and between hosts a file system's
locks may exclude nobody. So only an independent write on one host sieves. Any other stores its own
bytes and no more. It takes the lock all the same, for the sake of those that sieve, and because a
client of NFS that holds no lock may widen a write to the whole page in its cache.
"""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import struct
import sys
from _thread import RLock
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from time import sleep
from typing import TYPE_CHECKING, Any

from .._base import constants as c
from .._base.deadline import Deadline
from .._base.errors import MPIError, RankTimeoutError
from .._data.region import allocate
from . import mounts

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .runs import Patch, Piece
    from .stretch import Stretch
    from .views import View

_CLASSES = {
    errno.ENOENT: c.ERR_NO_SUCH_FILE,
    errno.EEXIST: c.ERR_FILE_EXISTS,
    errno.EROFS: c.ERR_READ_ONLY,
    errno.EDQUOT: c.ERR_QUOTA,
    errno.ENOMEM: c.ERR_NO_MEM,
    **dict.fromkeys((errno.ENOSPC, errno.EFBIG), c.ERR_NO_SPACE),
    **dict.fromkeys((errno.EACCES, errno.EPERM), c.ERR_ACCESS),
    **dict.fromkeys((errno.EBUSY, errno.ETXTBSY), c.ERR_FILE_IN_USE),
    **dict.fromkeys((errno.EISDIR, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG), c.ERR_BAD_FILE),
}
#: ROMIO's names for kinds of file system, which programs may put before a path.
_PREFIXES = ("ufs:", "nfs:", "lustre:", "gpfs:", "xfs:", "panfs:", "pvfs2:")
#: One system call for each run is slower than moving this many bytes for it.
_SIEVE_BYTES = 2048
#: The most of a file that short runs are put together in at once.
WINDOW = 1 << 21
#: Mapping the file takes as long as so many system calls.
_MAP_CALLS = 32
_MADV_POPULATE_WRITE = 23
_LONGEST_CALL = 1 << 30
_LONGEST_NAP = 0.005

#: A lock on a file is the whole process's, so its threads take turns.
_turn = RLock()


def path_of(filename: Any) -> str:
    """Return the path in a file name argument."""
    path = os.fsdecode(filename)
    if "\0" in path:
        raise MPIError(c.ERR_BAD_FILE, f"{path!r} has a null character")
    return path.partition(":")[2] if path.startswith(_PREFIXES) else path


@contextmanager
def attempt(verb: str, path: str) -> Iterator[None]:
    """Turn the system's errors into MPI's."""
    try:
        yield
    except OSError as error:
        code = _CLASSES.get(error.errno or 0, c.ERR_IO)
        raise MPIError(code, f"cannot {verb} {path}: {error.strerror}") from None


def delete(path: str) -> None:
    """Remove a file."""
    with attempt("delete", path):
        os.unlink(path)


class Storage:
    """An open file. `patience` gives the seconds to wait for a lock, and `name_of` names a pid.

    It is `distributed` if the ranks that have it open are on several hosts.
    """

    def __init__(
        self,
        path: str,
        amode: int,
        distributed: bool,
        patience: Callable[[], float],
        name_of: Callable[[int], tuple[str, list[int]]],
    ) -> None:
        self.path, self.distributed = path, distributed
        self._patience, self._name_of = patience, name_of
        #: Whether each access is one step, for readers too.
        self.atomic = False
        self._readable = True
        self._cache_is_suspect = False
        flags = os.O_NONBLOCK  # a pipe must not hold us up
        if amode & c.MODE_CREATE:
            flags |= os.O_CREAT | (os.O_EXCL if amode & c.MODE_EXCL else 0)
        with attempt("open", path):
            self.absolute_path = os.path.abspath(path)
            try:
                access = os.O_RDONLY if amode & c.MODE_RDONLY else os.O_RDWR
                descriptor = os.open(path, flags | access, 0o666)
            except PermissionError:
                if not amode & c.MODE_WRONLY:
                    raise
                descriptor, self._readable = os.open(path, flags | os.O_WRONLY, 0o666), False
            try:
                # The object closes the descriptor if the program drops the file.
                self._file = open(descriptor, "rb", buffering=0)  # noqa: SIM115
            except OSError:
                os.close(descriptor)
                raise
            self._regular = self._lockable = stat.S_ISREG(os.fstat(descriptor).st_mode)

    def close(self) -> None:
        """Close the file. Some file systems report a failed write only now."""
        with _turn, attempt("close", self.path):
            self._file.close()

    def size(self) -> int:
        """Return the file's length."""
        if self._cache_is_suspect:
            self.refresh()
        with attempt("measure", self.path):
            if self._regular:
                return os.fstat(self._file.fileno()).st_size
            return self._file.seek(0, os.SEEK_END)

    def resize(self, size: int) -> None:
        """Cut or extend the file."""
        with attempt("resize", self.path):
            os.ftruncate(self._file.fileno(), size)

    def reserve(self, size: int) -> None:
        """Make sure that the disk has room for the file's first `size` bytes."""
        with attempt(f"reserve {size:,} bytes for", self.path):
            if size and self._regular and hasattr(os, "posix_fallocate"):
                try:
                    return os.posix_fallocate(self._file.fileno(), 0, size)
                except OSError as error:
                    if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                        raise
            zeros = memoryview(bytes(min(size, 1 << 20)))
            for offset in range(self.size(), size, len(zeros) or 1):
                self._write_run(offset, zeros[: size - offset])

    def sync(self) -> None:
        """Wait until what was written is on the disk."""
        if self._regular:
            with attempt("write to", self.path):
                os.fsync(self._file.fileno())

    # A host's cache of a file on NFS

    def publish(self) -> None:
        """Send the server this host's writes, as closing any descriptor of the file does."""
        if self.distributed and self._regular:
            with _turn, attempt("write to", self.path):
                os.close(os.dup(self._file.fileno()))

    def suspect_cache(self) -> None:
        """Have the next read `refresh` first, if ranks on other hosts may have written."""
        self._cache_is_suspect = self.distributed

    def refresh(self) -> None:
        """Make this host forget what it has cached of the file's data and size.

        A client of NFS does so when it is granted a lock, and asks the server for changes when the
        file is opened. Either may be refused, so both are tried, and neither waits for anybody.
        """
        self._cache_is_suspect = False
        if not self._regular:
            return
        with _turn:
            with suppress(OSError):
                kind = fcntl.LOCK_SH if self._readable else fcntl.LOCK_EX
                fcntl.lockf(self._file, kind | fcntl.LOCK_NB, 0, 0)
                fcntl.lockf(self._file, fcntl.LOCK_UN, 0, 0)
            with suppress(OSError):
                access = os.O_RDONLY if self._readable else os.O_WRONLY
                os.close(os.open(self.absolute_path, access | os.O_NONBLOCK))
            if self.distributed and hasattr(os, "posix_fadvise"):
                # That check goes by the file's times, which may be too coarse to show a write.
                with suppress(OSError):
                    os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    # Locks

    @contextmanager
    def _locked(self, start: int, end: int, kind: int) -> Iterator[None]:
        with _turn:
            try:
                self._lock(start, end - start, kind)  # Ctrl-C may come just as it is granted
                yield
            finally:
                if self._lockable:
                    fcntl.lockf(self._file, fcntl.LOCK_UN, end - start, start)

    def _lock(self, start: int, length: int, kind: int) -> None:
        deadline = None
        while self._lockable:
            try:
                fcntl.lockf(self._file, kind | fcntl.LOCK_NB, length, start)
                return
            except (BlockingIOError, PermissionError):
                deadline = deadline or Deadline(self._patience())
                if deadline.expired():
                    who, ranks = self._name_of(self._holder(start, length))
                    raise RankTimeoutError(
                        f"{who} did not unlock bytes {start} to {start + length} of {self.path} "
                        f"within {deadline.seconds:g} s\n"
                        "If this wait is normal, raise NUVEC_MPI_TIMEOUT.",
                        ranks,
                    ) from None
                sleep(min(deadline.elapsed / 8, _LONGEST_NAP))
            except OSError as error:
                self._lockable = False
                if error.errno == errno.ENOLCK and self.distributed:
                    self._write_through()

    def _write_through(self) -> None:
        """Reopen with O_DSYNC, the other way to keep a client of NFS from widening a write."""
        own = self._file.fileno()
        flags = fcntl.fcntl(own, fcntl.F_GETFL) & os.O_ACCMODE | os.O_DSYNC | os.O_NONBLOCK
        with suppress(OSError), open(os.open(self.absolute_path, flags), "rb", 0) as other:
            if os.path.sameopenfile(own, other.fileno()):
                os.dup2(other.fileno(), own, inheritable=False)

    def _holder(self, start: int, length: int) -> int:
        """Return the pid of a process that has locked some of these bytes, or 0."""
        if sys.platform == "linux":
            layout, fields, pid_at = "hhqqi4x", (fcntl.F_WRLCK, os.SEEK_SET, start, length, 0), 4
        else:
            layout, fields, pid_at = "qqihh", (start, length, 0, fcntl.F_WRLCK, os.SEEK_SET), 2
        with suppress(OSError):
            found = fcntl.fcntl(self._file, fcntl.F_GETLK, struct.pack(layout, *fields))
            return int(struct.unpack(layout, found)[pid_at])
        return 0

    # Reading and writing

    def write(self, view: View, position: int, data: memoryview, collective: bool) -> None:
        """Write all of `data` at a position of a view."""
        start, end = view.offset_of(position), view.offset_of(position + len(data) - 1) + 1
        with attempt("write to", self.path):
            if not view.has_gaps or (
                end - start == len(data) and view.ascends(position, len(data))
            ):
                with self._locked(start, end, fcntl.LOCK_EX):
                    self._write_run(start, data)
                return
            sieves = not (collective or self.distributed)
            if not sieves and _are_many_and_close(view, position, len(data), end - start):
                from .stretch import Stretch  # here, since it needs numpy

                self.write_stretch(Stretch(view, position, data))
                return
            with self._locked(start, end, fcntl.LOCK_EX) if self.atomic else nullcontext():
                for offsets, lengths in view.runs(position, len(data)):
                    nbytes, span = int(lengths.sum()), _span(offsets, lengths)
                    with nullcontext() if self.atomic else self._locked(*span, fcntl.LOCK_EX):
                        self._write_runs(offsets, lengths, data[:nbytes], sieves)
                    data = data[nbytes:]

    def write_stretch(self, stretch: Stretch) -> None:
        """Write what is left of a stretch, and no other byte."""
        while stretch.data:
            self.write_pieces(stretch.take(stretch.start + WINDOW))

    def write_pieces(self, pieces: list[Piece]) -> None:
        """Write pieces that lie within a `WINDOW`, and no other byte."""
        from .runs import Patch  # here, since it needs numpy

        if not pieces:
            return
        patch = Patch(pieces)
        count = patch.count_runs()
        close = count > _MAP_CALLS and patch.end - patch.start <= _SIEVE_BYTES * count
        with attempt("write to", self.path), self._locked(patch.start, patch.end, fcntl.LOCK_EX):
            if not (close and self._can_map and self._write_mapped(patch)):
                for offset, data in patch.joined():
                    self._write_run(offset, data)

    @cached_property
    def _can_map(self) -> bool:
        """Whether a store to a mapping changes no other byte. Over a network, whole pages move."""
        if self.distributed or not (self._regular and self._readable):
            return False
        return mounts.is_local(os.fstat(self._file.fileno()).st_dev)

    def _write_mapped(self, patch: Patch) -> bool:
        """Store a patch in the kernel's own pages of the file. Return False if that is refused."""
        import mmap  # here, to keep start-up short

        self._write_run(patch.end - 1, patch.last_byte())  # a mapping can't extend the file
        skipped = patch.start % mmap.ALLOCATIONGRANULARITY
        offset = patch.start - skipped
        try:
            pages = mmap.mmap(self._file.fileno(), patch.end - offset, offset=offset)
            # With this, a full disk is an error here, rather than SIGBUS at a store.
            pages.madvise(_MADV_POPULATE_WRITE)
        except (OSError, ValueError):
            self._can_map = False
            return False
        patch.fill(memoryview(pages)[skipped:])
        return True

    def read(self, view: View, position: int, into: memoryview) -> int:
        """Fill `into` from a position of a view, up to the file's end. Return how far that was."""
        start, end = view.offset_of(position), view.offset_of(position + len(into) - 1) + 1
        if self._cache_is_suspect:
            self.refresh()
        lock = self._locked(start, end, fcntl.LOCK_SH) if self.atomic else nullcontext()
        with attempt("read", self.path), lock:
            if not view.has_gaps:
                return self._read_run(start, into)
            done = 0
            for offsets, lengths in view.runs(position, len(into)):
                goal = done + int(lengths.sum())
                done += self._read_runs(offsets, lengths, into[done:goal])
                if done < goal:
                    break
            return done

    def _write_run(self, offset: int, data: memoryview) -> None:
        while data:  # after a short write, the next one fails with the reason
            count = os.pwrite(self._file.fileno(), data[:_LONGEST_CALL], offset)
            if not count:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            offset, data = offset + count, data[count:]

    def _read_run(self, offset: int, into: memoryview) -> int:
        done = 0
        while done < len(into):
            part = into[done : done + _LONGEST_CALL]
            count = os.preadv(self._file.fileno(), [part], offset + done)
            if not count:
                break
            done += count
        return done

    def _write_runs(
        self, offsets: NDArray[Any], lengths: NDArray[Any], data: memoryview, sieves: bool
    ) -> None:
        if sieves and self._lockable and self._readable and _are_close(offsets, lengths):
            start, end = _span(offsets, lengths)
            span = memoryview(bytearray(end - start))
            self._read_run(start, span)
            words, wanted = _sieve(offsets, lengths, span)
            words[wanted] = _words(data, words.itemsize)
            self._write_run(start, span)
            return
        for offset, length in zip(offsets.tolist(), lengths.tolist(), strict=True):
            self._write_run(offset, data[:length])
            data = data[length:]

    def _read_runs(self, offsets: NDArray[Any], lengths: NDArray[Any], into: memoryview) -> int:
        if _are_close(offsets, lengths):
            start, end = _span(offsets, lengths)
            span = allocate(end - start)
            reach = start + self._read_run(start, span)
            done = int((reach - offsets).clip(0, lengths).sum())
            words, wanted = _sieve(offsets, lengths, span)
            into[:done] = words[wanted].view("u1").data[:done]
            return done
        done = 0
        for offset, length in zip(offsets.tolist(), lengths.tolist(), strict=True):
            count = self._read_run(offset, into[done : done + length])
            done += count
            if count < length:
                break
        return done


def _span(offsets: NDArray[Any], lengths: NDArray[Any]) -> tuple[int, int]:
    return int(offsets.min()), int((offsets + lengths).max())


def _are_many_and_close(view: View, position: int, nbytes: int, span: int) -> bool:
    count = view.locate(position + nbytes)[0] - view.locate(position)[0]
    return count > _MAP_CALLS and span <= _SIEVE_BYTES * count and view.ascends(position, nbytes)


def _are_close(offsets: NDArray[Any], lengths: NDArray[Any]) -> bool:
    """Return whether runs are short and near each other, and don't overlap."""
    ends = offsets + lengths
    dense = len(offsets) > 4 and ends[-1] - offsets[0] <= _SIEVE_BYTES * len(offsets)
    return bool(dense and (offsets[1:] >= ends[:-1]).all())


def _sieve(
    offsets: NDArray[Any], lengths: NDArray[Any], span: memoryview
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return a span as words, as wide as its runs allow, and a mask of those in the runs."""
    import numpy as np  # here, to keep start-up short

    steps = np.diff(np.column_stack((offsets, offsets + lengths)).ravel())  # run, gap, run, ...
    bits = int(np.bitwise_or.reduce(steps)) | 8
    width = bits & -bits
    wanted = np.repeat(np.arange(len(steps)) & 1 == 0, steps // width)
    return _words(span, width), wanted


def _words(memory: memoryview, width: int) -> NDArray[Any]:
    import numpy as np  # here, to keep start-up short

    return np.frombuffer(memory, f"u{width}")
