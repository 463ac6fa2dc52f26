"""A file's bytes, and the limits on what a reader will take from them."""

import codecs
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nirmill_drivers.audience import option
from nirmill_drivers.cells import tidy
from nirmill_drivers.errors import InputError, NirmillError
from nirmill_drivers.formats.hints import NO_HINTS, Hints
from nirmill_drivers.problems import Problem

MAX_FILE_BYTES = 2**30
MAX_LINE_CHARACTERS = 2**24
MAX_CHANNELS = 250_000
MAX_ROWS = 2_000_000
MAX_VALUES = 200_000_000

_BETWEEN_WORDS = bytes.maketrans(b'-+,;"\0', b" " * 6)


@dataclass(frozen=True)
class Source:
    """One file's bytes, and the user's options. Scans without an id are named after ``stem``."""

    path: Path
    data: bytes
    stem: str
    hints: Hints = NO_HINTS

    @classmethod
    def read(cls, path: Path) -> "Source":
        try:
            # A pipe has no size to check beforehand, so it is read up to the limit.
            size, limit = path.stat().st_size, -1 if path.is_file() else MAX_FILE_BYTES + 1
            with path.open("rb") as file:
                data = file.read(limit) if size <= MAX_FILE_BYTES else b""
        except OSError as error:
            raise InputError(
                "file_unreadable",
                "{path}: {cause}; check the name and the rights",
                path=path,
                cause=error.strerror,
            ) from None
        if max(size, len(data)) > MAX_FILE_BYTES:
            raise InputError(
                "file_too_large",
                "{path}: the file is above the limit of 1 GiB; split it",
                path=path,
            )
        if not data:
            raise InputError("file_empty", "{path}: the file is empty; export it again", path=path)
        return cls(path, data, stem_of(path))

    def error(self, said: object, words: str | None = None, /, **arguments: object) -> InputError:
        """Make an `InputError` from the same arguments, with the file's name before it."""
        return InputError(Problem.at(self.path, InputError(said, words, **arguments)))

    def sample_ids(self, stated: Sequence[str]) -> list[str]:
        """Name the scans that have no id after the file."""
        stem, numbered = self.stem, len(stated) > 1
        return [text or (f"{stem}:{at}" if numbered else stem) for at, text in enumerate(stated, 1)]

    def check_size(self, scans: int, channels: int) -> None:
        """Refuse a file that is above the limits. Call it before allocating."""
        for count, limit, what in (
            (channels, MAX_CHANNELS, "points per spectrum"),
            (scans, MAX_ROWS, "rows"),
            (scans * channels, MAX_VALUES, "values"),
        ):
            if count > limit:
                raise self.error(
                    "past_limit",
                    "it has more than the limit of {limit:,} {what}; split the file",
                    limit=limit,
                    what=what,
                )

    def lines(self) -> Iterator[str]:
        """Yield the text, line ends included."""
        # Ids that differ only in bytes which this encoding lacks must stay different.
        text = io.TextIOWrapper(
            io.BytesIO(self.data), self._encoding, "backslashreplace", newline=""
        )
        try:
            while line := text.readline(MAX_LINE_CHARACTERS):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise self.error(
                        "line_too_long",
                        "a line is above the limit of {max_line_characters:,} characters; "
                        "export the file again",
                        max_line_characters=MAX_LINE_CHARACTERS,
                    )
                yield line.removeprefix("\ufeff")
        except UnicodeError:
            raise self.error(
                "wrong_encoding",
                "this is not {encoding} text; name its encoding with {encoding_option}",
                encoding=self._encoding,
                encoding_option=option("encoding"),
            ) from None

    @property
    def guessed_encoding(self) -> str:
        """A remark for the user if the text was read in a code page, which is never certain."""
        encoding = vars(self).get("_encoding", "utf-8")
        if self.hints.encoding or encoding.lower().startswith("utf"):
            return ""
        return f"text taken for {encoding} (see {option('encoding')})"

    @cached_property
    def _encoding(self) -> str:
        import chardetng_py
        import webencodings

        # Only the words can show an encoding, and a large table has few.
        lines = (it for it in io.BytesIO(self.data) if not it.isascii())
        words = b" ".join(
            dict.fromkeys(it.translate(_BETWEEN_WORDS, b"0123456789.") for it in lines)
        )
        name = self.hints.encoding or chardetng_py.detect(words, allow_utf8=True)
        # As browsers do: Shift_JIS means what Windows writes, and a byte-order mark comes first.
        known = webencodings.lookup(name) or webencodings.Encoding(name, codecs.lookup(name))
        return str(webencodings.decode(self.data[:4], known)[1].codec_info.name)

    @contextmanager
    def parsing(self, kind: str) -> Iterator[None]:
        """Report whatever a parser raises on bad bytes as a damaged file."""
        try:
            yield
        except (NirmillError, GeneratorExit, KeyboardInterrupt, SystemExit):
            raise
        # A panic in a library written in Rust is not an Exception.
        except BaseException as error:
            raise self.error(
                "file_damaged",
                "this {kind} file is damaged, cut short or of an unknown kind ({cause}); "
                "export it again",
                kind=kind,
                cause=str(error)[:120] or type(error).__name__,
            ) from error


def stem_of(path: Path) -> str:
    """Return a file's name without its ending, fit to be a sample id."""
    return tidy(os.fsencode(path.stem).decode(errors="replace"))
