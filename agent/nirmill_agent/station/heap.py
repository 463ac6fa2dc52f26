"""Has glibc give freed memory back to the system. With another C library it does nothing.

Loading a model briefly takes several times the size of its file, which glibc would keep for good.
"""

import ctypes
from contextlib import suppress

# Parameters of mallopt(3).
_MMAP_THRESHOLD = -3
_ARENA_MAX = -8
_LIBC = ctypes.CDLL(None)


def configure() -> None:
    """Call this before any thread starts."""
    with suppress(AttributeError):
        # A fixed threshold gives every large block pages of its own, which go when it is freed.
        _LIBC.mallopt(_MMAP_THRESHOLD, 128 << 10)
        # With one heap for all threads, each can reuse what another has freed.
        _LIBC.mallopt(_ARENA_MAX, 1)


def trim() -> None:
    with suppress(AttributeError):
        _LIBC.malloc_trim(0)
