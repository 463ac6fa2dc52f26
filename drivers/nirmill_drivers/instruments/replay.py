"""Scans in files as readings, and the driver that plays them under their own sample ids."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nirmill_drivers.audience import Audience, addressing
from nirmill_drivers.driver import Context, Driver, Identity, Reading, Subject
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Hints, read_each
from nirmill_drivers.formats.hints import ReadingOptions
from nirmill_drivers.formats.reading import read_source
from nirmill_drivers.formats.source import Source
from nirmill_drivers.keywords import given_for
from nirmill_drivers.options import parse_options
from nirmill_drivers.spectra import Spectra

_MAX_TAG_LENGTH = 256


@dataclass(frozen=True, kw_only=True)
class FileOptions(ReadingOptions):
    """The ``[instrument]`` keys of the drivers that read files."""

    path: Path
    tags: tuple[str, ...] = ("supplier", "ticket", "tonnes")

    def hints(self, context: Context) -> Hints:
        with naming_keys():
            return Hints(
                **given_for(Hints, vars(self)),
                usual_quantity=context.usual_quantity,
                usual_unit=context.usual_unit,
            )


def naming_keys() -> AbstractContextManager[None]:
    """Inside the block, messages spell an option as a station's key: ``instrument.sheet``."""
    return addressing(Audience(spell=_key))


def _key(name: str, value: object) -> str:
    return f"instrument.{name}" + ("" if value is None else f" = {json.dumps(value, default=str)}")


def readings(spectra: Spectra, tags: Sequence[str]) -> Iterator[Reading]:
    """Yield each scan as absorbance, with its file's other cells; ``tags`` names some of them."""
    wavelengths_nm = spectra.wavelengths_nm
    wanted = {name.casefold(): name for name in tags}
    # A header may end in a unit, as "Tonnes (t)" does.
    headers = {name: wanted.get(name.partition(" (")[0].casefold()) for name in spectra.columns}
    for row, absorbance in enumerate(spectra.absorbance()):
        cells = {name: column[row] for name, column in spectra.columns.items() if column[row]}
        yield Reading(
            wavelengths_nm,
            absorbance,
            sample=spectra.samples[row],
            serial=cells.get("instrument"),
            simulated=cells.get("simulated") == "true",
            tags={
                tag: cell[:_MAX_TAG_LENGTH]
                for name, cell in cells.items()
                if (tag := headers[name])
            },
            columns=cells,
        )


def _stated_ids(path: Path, hints: Hints) -> set[str]:
    """A scan without an id is named after its file, so the file is read without its name."""
    nameless = replace(Source.read(path), stem="")
    return {sample for part in read_source(nameless, hints) for sample in part.samples}


@dataclass(frozen=True)
class Options(FileOptions):
    repeat: bool = False


class ReplayDriver(Driver):
    """Starts at the first row, and moves on only when a row's result is committed."""

    recorded = True

    def __init__(self, options: Mapping[str, Any], context: Context) -> None:
        self._options = parse_options(Options, options, "instrument", context.base_dir)
        try:
            with naming_keys():
                parts = read_each([self._options.path], hints := self._options.hints(context))
                stated = {it: _stated_ids(Path(it), hints) for it in {it.origin for it in parts}}
        except InputError as error:
            raise InputError("bad_replay_path", "instrument.path: {error}", error=error) from None
        self._readings = [
            replace(scan, is_named=scan.sample in stated[part.origin])
            for part in parts
            for scan in readings(part, self._options.tags)
        ]
        self._axis = parts[0].wavelengths_nm if len(parts) == 1 else None
        self._next = 0

    def open(self, timeout_s: float) -> Identity:
        serials = {reading.serial for reading in self._readings}
        return Identity(
            serial=serials.pop() if len(serials) == 1 else None,
            wavelengths_nm=self._axis,
            simulated=all(reading.simulated for reading in self._readings),
        )

    def read(self, subject: Subject, timeout_s: float) -> Reading | None:
        if self._options.repeat:
            self._next %= len(self._readings)
        return self._readings[self._next] if self._next < len(self._readings) else None

    def committed(self, reading: Reading) -> None:
        self._next += 1
