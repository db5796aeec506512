"""The operating system's locks on bytes of a file. None of these functions waits.

Linux has locks that belong to an open file description ("OFD locks"), and Windows has locks that belong to
a handle. Other systems have only POSIX locks, which belong to the process: it loses all of them on a file as
soon as any of its code closes any descriptor of that file.
"""

import errno
import os
import struct
import sys

_HELD_ELSEWHERE = (errno.EACCES, errno.EAGAIN)

if sys.platform == "win32":
    import msvcrt

    HAS_OFD_LOCKS = False

    def _lock(descriptor: int, offset: int, shared: bool) -> None:
        os.lseek(descriptor, offset, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def unlock(descriptor: int, offset: int) -> None:
        """Give back the lock on one byte."""
        os.lseek(descriptor, offset, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    _FLOCK = struct.Struct("hhqqi4x")  # Linux's `struct flock`: type, whence, start, length, pid

    def _ofd_call(descriptor: int, command: int, kind: int, offset: int) -> int:
        answer = fcntl.fcntl(descriptor, command, _FLOCK.pack(kind, os.SEEK_SET, offset, 1, 0))
        return int(_FLOCK.unpack(answer)[0])

    def _has_ofd_locks() -> bool:
        if sys.platform != "linux":
            return False
        try:
            with open(os.devnull, "rb") as file:
                _ofd_call(file.fileno(), fcntl.F_OFD_GETLK, fcntl.F_RDLCK, 0)
        except (AttributeError, OSError):  # some sandboxes and emulators lack them
            return False
        return True

    HAS_OFD_LOCKS = _has_ofd_locks()

    def _lock(descriptor: int, offset: int, shared: bool) -> None:
        if HAS_OFD_LOCKS:
            _ofd_call(descriptor, fcntl.F_OFD_SETLK, fcntl.F_RDLCK if shared else fcntl.F_WRLCK, offset)
        else:
            fcntl.lockf(descriptor, fcntl.LOCK_NB | (fcntl.LOCK_SH if shared else fcntl.LOCK_EX), 1, offset)

    def unlock(descriptor: int, offset: int) -> None:
        """Give back the lock on one byte."""
        if HAS_OFD_LOCKS:
            _ofd_call(descriptor, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, offset)
        else:
            fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, offset)


def try_lock(descriptor: int, offset: int, *, shared: bool = False) -> bool:
    """Lock one byte, or return False if somebody else has it. Windows has no shared locks."""
    try:
        _lock(descriptor, offset, shared)
    except OSError as error:
        if error.errno in _HELD_ELSEWHERE:
            return False
        raise
    return True


def is_locked(descriptor: int, offset: int) -> bool:
    """Whether somebody else has locked a byte, which the caller must not hold itself.

    Without OFD locks, this takes the lock for an instant to find out.
    """
    if sys.platform != "win32" and HAS_OFD_LOCKS:
        return _ofd_call(descriptor, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, offset) != fcntl.F_UNLCK
    if not try_lock(descriptor, offset):
        return True
    unlock(descriptor, offset)
    return False


def try_downgrade_posix_lock(descriptor: int, offset: int) -> bool:
    """Make this process's POSIX lock on a byte a shared one, without letting go of it in between."""
    if sys.platform != "win32":
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, offset)
        except (BlockingIOError, PermissionError):
            return False
    return True
