"""Finds damage in SQLite's write-ahead log, and mends it as far as it can be.

SQLite stops reading at the first frame that fails its checksum, and silently drops every later
commit. The layout is that of section 4 of https://www.sqlite.org/fileformat2.html.
"""

import struct
from pathlib import Path
from typing import NamedTuple

_HEADER_BYTES = 32
_FRAME_HEADER_BYTES = 24
_LITTLE_ENDIAN_MAGIC = 0x377F0682
_VERSION = 3007000
_PAGE_SIZE_FIELD = slice(16, 18)  # in the database's own header


class _Frame(NamedTuple):
    page_and_commit: bytes
    salt: bytes
    page: bytes

    @property
    def commits(self) -> bool:
        return any(self.page_and_commit[4:])


def log_of(database: Path) -> Path:
    return database.with_name(f"{database.name}-wal")


def mended(database: Path, log: Path) -> bytes | None:
    """Return a log of the sound frames alone, or None if SQLite would miss no commit in ``log``."""
    content = log.read_bytes() if log.exists() else b""
    if len(content) < _HEADER_BYTES:
        return None
    header = content[:_HEADER_BYTES]
    has_header = any(header) and _checksum(bytes(8), header[:24]) == header[24:]
    with database.open("rb") as file:
        stated = header[8:12] if has_header else file.read(100)[_PAGE_SIZE_FIELD]
    page_bytes = int.from_bytes(stated)
    frames = _frames(content, page_bytes) if page_bytes % 8 == 0 else []
    # The log is reused from its start, so frames with another salt are left from earlier rounds.
    salt = (
        header[16:24] if has_header else next((frame.salt for frame in frames if frame), bytes(8))
    )
    frames = [frame if frame and frame.salt == salt else None for frame in frames]
    # A kill may cut the last commit short, but only damage leaves a whole commit after a break.
    unread = frames[frames.index(None) :] if None in frames else []
    if has_header and not any(frame and frame.commits for frame in unread):
        return None
    header = struct.pack(">4I", _LITTLE_ENDIAN_MAGIC, _VERSION, page_bytes, 0) + salt
    checksum = _checksum(bytes(8), header)
    parts = [header, checksum]
    for frame in filter(None, frames):
        checksum = _checksum(checksum, frame.page_and_commit + frame.page)
        parts += [frame.page_and_commit, salt, checksum, frame.page]
    return b"".join(parts)


def _frames(content: bytes, page_bytes: int) -> list[_Frame | None]:
    """Check each frame against the checksum stored before it; None stands for one that fails."""
    frames: list[_Frame | None] = []
    size, previous = _FRAME_HEADER_BYTES + page_bytes, content[24:_HEADER_BYTES]
    for start in range(_HEADER_BYTES, len(content) - size + 1, size):
        *fields, stored, page = struct.unpack_from(f"8s8s8s{page_bytes}s", content, start)
        is_sound = any(stored) and _checksum(previous, fields[0] + page) == stored
        frames.append(_Frame(fields[0], fields[1], page) if is_sound else None)
        previous = stored
    return frames


def _checksum(previous: bytes, content: bytes) -> bytes:
    first, second = struct.unpack(">2I", previous)
    for one, other in struct.iter_unpack("<2I", content):
        first = (first + one + second) & 0xFFFFFFFF
        second = (second + other + first) & 0xFFFFFFFF
    return struct.pack(">2I", first, second)
