"""A simulated spectrometer that gives raw counts, as a real one does."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from string import ascii_uppercase
from typing import Annotated, Any, Literal

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.driver import Context, Driver, Identity, Reading, Subject
from nirmill_drivers.options import Between, parse_options
from nirmill_drivers.simulator import MATERIALS, MaterialName
from nirmill_drivers.simulator.optics import EMPTY_REFLECTANCE, WHITE_REFLECTANCE, Spectrometer

# One load in so many comes without its entered values, for a person to type in.
_LEFT_TO_ENTER = 48


@dataclass(frozen=True)
class Options:
    material: MaterialName = MaterialName.RICE
    seed: Annotated[int, Between(0)] = 0
    fakes: Annotated[float, Between(0, 1)] = 0.0
    bad_scans: Annotated[float, Between(0, 1)] = 0.0
    sequence: tuple[Literal["empty", "white", "sample"], ...] = ()
    hold: Annotated[int, Between(1)] = 10
    probes: Annotated[int, Between(1)] = 1
    lab_file: Path | None = None
    suppliers: Annotated[int, Between(0, 26)] = 0
    past_samples: Annotated[int, Between(0, 10_000)] = 0


class SimulatedDriver(Driver):
    """Repacks one sample until ``probes`` results are committed, then takes the next.

    With a ``sequence`` it instead shows each of those things for ``hold`` scans, in a loop.
    """

    def __init__(self, options: Mapping[str, Any], context: Context) -> None:
        self._options = parse_options(Options, options, "instrument", context.base_dir)
        self._material = MATERIALS[self._options.material]
        # The 1 keeps these samples apart from those of the table with the same seed.
        self._rng = np.random.default_rng([self._options.seed, 1])
        self._instrument = Spectrometer(
            self._material.wavelengths_nm, self._material.noise_counts, self._rng
        )
        self._samples = self._scans = self._results = 0
        self._next_sample()
        self._context, self._began = context, datetime.now(UTC)
        self._past_samples = self._options.past_samples

    def open(self, timeout_s: float) -> Identity:
        # Past samples come only at a station's first start.
        if self._past_samples and not self._results and self._context.is_taken("past-0"):
            self._past_samples = 0
        material = self._options.material
        return Identity(
            serial=f"simulated-{material}",
            wavelengths_nm=self._material.wavelengths_nm,
            settings={"material": material.value},
            references=("dark", "white"),
            simulated=True,
        )

    def read(self, subject: Subject, timeout_s: float) -> Reading:
        shown = self._on_window() if subject == "sample" else subject
        reflectance: Floats | float
        if shown == "sample":
            reflectance = self._cup if self._options.sequence else self._pack()
        else:
            reflectance = {"dark": 0, "white": WHITE_REFLECTANCE, "empty": EMPTY_REFLECTANCE}[shown]
        counts = self._instrument.counts(reflectance)
        # Past samples are dated over the last day. The station takes a reading with a key at once.
        age = (self._past_samples + 1 - self._samples) * timedelta(1) / (self._past_samples or 1)
        is_past = shown == "sample" and age > timedelta(0)
        return Reading(
            self._material.wavelengths_nm,
            counts,
            sample=f"SIM{self._options.seed}-{self._samples:05}" if shown == "sample" else None,
            is_named=self._options.probes > 1,
            key=f"past-{self._results}" if is_past else None,
            time=self._began - age + timedelta(0, self._results % self._options.probes)
            if is_past
            else None,
            tags=self._tags(),
            simulated=True,
            diagnostics={
                "lamp_level": self._instrument.lamp_level,
                "temperature_c": round(self._rng.normal(31, 0.05), 2),
            },
        )

    def committed(self, reading: Reading) -> None:
        self._results += 1
        if not self._options.sequence and self._results % self._options.probes == 0:
            self._report_to_lab(reading.sample)
            self._next_sample()

    def _tags(self) -> dict[str, str]:
        if not self._options.suppliers:
            return {}
        rng = np.random.default_rng([self._options.seed, 2, self._samples])
        supplier = f"Supplier {ascii_uppercase[rng.integers(self._options.suppliers)]}"
        return {
            "supplier": supplier,
            "ticket": str(self._samples),
            "tonnes": f"{rng.uniform(18, 30):.1f}",
            **(self._delivery.entered if self._samples % _LEFT_TO_ENTER else {}),
        }

    def _report_to_lab(self, sample: str | None) -> None:
        facts = self._delivery.facts
        if self._options.lab_file and sample and facts:
            with self._options.lab_file.open("a", encoding="utf-8") as file:
                if not file.tell():
                    file.write(f"sample,simulated,{','.join(facts)}\n")
                file.write(f"{sample},true,{','.join(facts.values())}\n")

    def _on_window(self) -> str:
        sequence = self._options.sequence
        if not sequence:
            return "sample"
        step, held = divmod(self._scans, self._options.hold)
        self._scans += 1
        if step and not held and sequence[(step - 1) % len(sequence)] == "sample":
            self._next_sample()
        return sequence[step % len(sequence)]

    def _next_sample(self) -> None:
        self._samples += 1
        is_fake = self._rng.random() < self._options.fakes
        self._delivery = self._material.delivery(is_fake, self._rng)
        self._lamp_fails = self._rng.random() < self._options.bad_scans
        self._cup = self._pack()

    def _pack(self) -> Floats | float:
        return 0.0 if self._lamp_fails else self._instrument.pack(self._delivery.powder)
