"""Loads a model file, proves that it works here, and runs it."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nirmill_agent.model.card import (
    HARVEST_INPUT,
    INSTRUMENT_INPUT,
    METADATA_KEY,
    OTHER_HARVESTS,
    PLAIN_ROW,
    Card,
    ModelError,
    needs_name,
    parse_card,
    passes_on,
    row_of,
    slot_of,
)
from nirmill_agent.model.checks import Cover, cover_of
from nirmill_agent.model.harvest import When
from nirmill_agent.model.kinds import AuthenticityKind, IdentityKind, Kind, RegressionKind
from nirmill_agent.model.prediction import Prediction
from nirmill_drivers.arrays import Floats
from nirmill_drivers.errors import RangeError
from nirmill_drivers.problems import Problem
from nirmill_drivers.spectra import require_cover, resample

KINDS: dict[str, type[Kind]] = {
    kind.name: kind for kind in (RegressionKind, AuthenticityKind, IdentityKind)
}
MAX_MODEL_BYTES = 256 << 20
#: Allows for another processor's rounding.
ROUNDING = 1e-6
# Bounds the memory of the graph's intermediate results.
_BATCH_SCANS = 256


def model_id(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]


class Model:
    """A model that has passed its self-test.

    Raises
    ------
    ModelError
        If ``content`` is damaged, foreign or too new. The message starts with ``name``.
    """

    def __init__(self, content: bytes, name: str = "model") -> None:
        self.name = name
        self.id = model_id(content)
        try:
            self._session = open_session(content)
            metadata = self._session.get_modelmeta().custom_metadata_map
            self.card = parse_card(metadata.get(METADATA_KEY))
            self.kind = kind_of(self.card)
            self._self_test()
        except ModelError as error:
            raise ModelError(Problem.at(name, error)) from None
        self.wavelengths_nm = np.array(self.card["wavelengths_nm"], dtype=np.float64)
        #: The names under which its answers appear in a result.
        self.outputs = self.kind.outputs
        #: Those of them that are numbers.
        self.targets = list(self.card["targets"])

    @classmethod
    def load(cls, path: Path | str) -> Model:
        return cls(read_model_file(Path(path)), str(path))

    def require_cover(self, wavelengths_nm: Floats) -> None:
        """Raise `RangeError` unless an instrument with this ascending axis can feed the model."""
        try:
            require_cover(wavelengths_nm, self.wavelengths_nm)
        except RangeError as error:
            raise RangeError(Problem.at(self.name, error)) from None

    def foreign_instrument(self, serial: str | None) -> str | None:
        """Say why a model that records its instruments gives no pass on this one."""
        own = self.card["instrument"]
        if passes_on(serial, own, needs_name(self.card)):
            return None
        if serial:
            return Problem(
                "foreign_instrument",
                "model {id} is for instrument {own}, not {serial}; "
                "adjust the model for this one, or transfer it",
                id=self.id,
                own=", ".join(own),
                serial=serial,
            )
        return Problem(
            "instrument_unnamed",
            "model {id} corrects each instrument in its own way, and the scan names none; "
            "give the instrument's serial number",
            id=self.id,
        )

    def run(
        self,
        absorbance: Floats,
        names: Sequence[str],
        harvests: Sequence[str] | None = None,
        serials: Sequence[str | None] | None = None,
    ) -> list[NDArray[Any]]:
        """Return the graph's named outputs for (scans, channels) on the model's own axis.

        ``harvests`` has that of each scan's `Cover`. Without it, no check covers any.
        ``serials`` has each scan's instrument. Without it, none is corrected for.
        """
        choices = {}
        if harvests is not None and (slots := self.card.get("harvest_slots")):
            choices[HARVEST_INPUT] = [slot_of(slots, it) for it in harvests]
        if "fleet" in self.card:
            plain = [PLAIN_ROW] * len(absorbance)
            choices[INSTRUMENT_INPUT] = [row_of(self.card, it) for it in serials or ()] or plain
        # The graph takes one harvest and one instrument at a time.
        scans_of: dict[tuple[int, ...], list[int]] = {}
        for scan, choice in enumerate(zip(*choices.values(), strict=True)):
            scans_of.setdefault(choice, []).append(scan)
        parts = [
            self._run_batches(absorbance[scans], names, graph_choices(choices, choice))
            for choice, scans in scans_of.items()
        ]
        if len(parts) <= 1:
            return parts[0] if parts else self._run_batches(absorbance, names, {})
        order = np.argsort(np.concatenate(list(scans_of.values())))
        return [np.concatenate(outputs)[order] for outputs in zip(*parts, strict=True)]

    def _run_batches(
        self, absorbance: Floats, names: Sequence[str], inputs: dict[str, NDArray[Any]]
    ) -> list[NDArray[Any]]:
        if len(absorbance) <= _BATCH_SCANS:
            return list(self._session.run(names, {"absorbance": absorbance, **inputs}))
        batches = [
            self._run_batches(absorbance[start : start + _BATCH_SCANS], names, inputs)
            for start in range(0, len(absorbance), _BATCH_SCANS)
        ]
        return [np.concatenate(parts) for parts in zip(*batches, strict=True)]

    def cover(self, when: When) -> Cover:
        return cover_of(self.kind.checks, when)

    def predict(
        self,
        absorbance: Floats,
        wavelengths_nm: Floats | None = None,
        whens: Sequence[When] | None = None,
        serials: Sequence[str | None] | None = None,
    ) -> list[Prediction]:
        """Judge (scans, channels), given on ascending ``wavelengths_nm`` or the model's axis.

        Without ``whens``, the scans are of today. Whether their instruments are foreign is for the
        caller to ask.
        """
        if wavelengths_nm is not None:
            absorbance = resample(wavelengths_nm, absorbance, self.wavelengths_nm)
        run = partial(self.run, serials=serials)
        return self.kind.predict(run, absorbance, whens or [When()] * len(absorbance))

    def judge(
        self, absorbance: Floats, whens: Sequence[When], serials: Sequence[str]
    ) -> list[Prediction]:
        """Predict on the model's own axis, and pass no scan of a foreign instrument."""
        objections = {serial: self.foreign_instrument(serial) for serial in set(serials)}
        predictions = zip(self.predict(absorbance, None, whens, serials), serials, strict=True)
        return [it.doubted(objections[serial]) for it, serial in predictions]

    def _self_test(self) -> None:
        try:
            test = self.card["self_test"]
            scans = np.array(test["absorbance"], dtype=np.float64)
            cases = {OTHER_HARVESTS: test["outputs"], **test.get("by_harvest", {})}
            agrees = scans.shape[1] == len(self.card["wavelengths_nm"]) and all(
                outputs_agree(output, np.array(stored[name], dtype=np.float64))
                for harvest, stored in cases.items()
                for name, output in zip(
                    stored, self.run(scans, list(stored), [harvest] * len(scans)), strict=True
                )
            )
        except Exception:  # onnxruntime's errors have no common base class
            agrees = False
        if not agrees:
            raise ModelError(
                "self_test_failed",
                "the model fails its self-test: it does not reproduce the results stored in it; "
                "copy the file again, or retrain",
            )


def graph_choices(inputs: Iterable[str], numbers: Iterable[int]) -> dict[str, NDArray[Any]]:
    return {name: np.array(it, np.int64) for name, it in zip(inputs, numbers, strict=True)}


def outputs_agree(output: NDArray[Any], expected: NDArray[Any], share: float = ROUNDING) -> bool:
    """Compare within a ``share`` of each column's size."""
    if output.shape != expected.shape:
        return False
    size = np.nan_to_num(np.abs(expected)).max(axis=0)
    return bool(np.isclose(output, expected, rtol=0, atol=share * size, equal_nan=True).all())


def read_model_file(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise ModelError(
                "model_too_large",
                "{path}: larger than the {most_mib} MiB a model may be",
                path=path,
                most_mib=MAX_MODEL_BYTES >> 20,
            )
        return path.read_bytes()
    except OSError as error:
        raise ModelError(
            "model_unreadable",
            "{path}: cannot read the model: {cause}",
            path=path,
            cause=error.strerror,
        ) from None


def kind_of(card: Card) -> Kind:
    if card["kind"] not in KINDS:
        raise ModelError(
            "unknown_model_kind",
            "this nirmill knows no '{kind}' models; upgrade nirmill",
            kind=card["kind"],
        )
    kind = KINDS[card["kind"]](card)
    if not kind.outputs:
        raise ModelError(
            "card_without_result",
            "the model's card is damaged (it names no result); copy the file again",
        )
    return kind


def open_session(content: bytes) -> Any:
    # onnxruntime reports to Microsoft unless this is set before it is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # One scan is far too little work to share, and idle pools and arenas cost a Pi memory.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 4
    # No file can lie below this path, so a model cannot pull in external data.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    try:
        session = onnxruntime.InferenceSession(
            content, options, ["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:  # onnxruntime's errors have no common base class
        if "IR version" in str(error) or "opset" in str(error).lower().replace("missing opset", ""):
            raise ModelError(
                "runtime_too_old",
                "the model is newer than this onnxruntime can run; upgrade nirmill and onnxruntime",
            ) from None
        raise ModelError(
            "not_a_model",
            "not a model file, or a truncated one; give the .onnx file that nirmill train wrote",
        ) from None
    # The session keeps a copy of the file, only to load it again for another provider.
    session._model_bytes = None
    return session
