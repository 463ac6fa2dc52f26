"""A model in a caller's hands: to apply, to look at and to save."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from nirmill.api.calls import FilePath, Outcome, as_path, data_frame, public
from nirmill.api.inputs import Data, read_parts
from nirmill_agent.csv_table import Cell
from nirmill_agent.files import replacing, require_writable
from nirmill_agent.model import Card, runtime
from nirmill_agent.model.dating import whens_of
from nirmill_agent.model.operations import PREDICT
from nirmill_agent.protocol.results import Findings, LotSummary
from nirmill_agent.results.findings import gather
from nirmill_agent.results.limits import Limit, parse_limits
from nirmill_agent.results.lots.probes import ProbedLot
from nirmill_agent.results.rules import Rules
from nirmill_agent.results.wording import cells_of, lot_cells
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError
from nirmill_drivers.spectra import AxisUnit, Quantity, Spectra

if TYPE_CHECKING:
    import pandas

ModelSource: TypeAlias = "Model | FilePath"


class Model(Outcome):
    """A model that has passed its self-test. Get one from `load`, or from a function that trains.

    Attributes
    ----------
    id : the start of the file's SHA-256, as in results
    card : all that the file says of itself, as in ``nirmill inspect --json``
    targets : the names of the values that it predicts
    wavelengths_nm : the axis that scans must cover
    content : the bytes of the ONNX file
    table : the figures of the training, adjustment or transfer that made it, else of its card
    notes : what was left out or converted on the way

    Examples
    --------
    >>> model = nirmill.load("protein.onnx")
    >>> model.card["targets"]["protein"]["rmsecv"]
    """

    def __init__(
        self,
        content: bytes,
        name: str = "model",
        summary: tuple[Sequence[str], Iterable[Sequence[Cell]]] | None = None,
        make_report: Callable[[str], str] | None = None,
        held_out: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(content, bytes):
            raise InputError(
                "model_takes_bytes", "Model() takes a file's bytes; open a file with nirmill.load()"
            )
        self.content = content
        self.runtime = runtime.Model(content, name)
        self.id, self.card = self.runtime.id, self.runtime.card
        self.targets, self.wavelengths_nm = self.runtime.targets, self.runtime.wavelengths_nm
        self._make_report, self._held_out = make_report, held_out
        super().__init__(*(summary or self._card_summary()))

    @property
    def report(self) -> str | None:
        """The training report as a whole HTML page. Only a newly trained model has one."""
        return self._make_report(self.runtime.name) if self._make_report else None

    @property
    def held_out(self) -> "pandas.DataFrame | None":
        """Each training scan, as judged by a model whose whole search had not seen its sample.

        It has the scan's ``fold``, its lab value or label, the answer, and the guards' distances.
        Only a newly trained model has it, since the file keeps no sample's id or lab value.
        """
        return None if self._held_out is None else data_frame(self._held_out)

    @public(*PREDICT)
    def predict(self, data: Data, **options: Any) -> "pandas.DataFrame":
        """Judge each scan.

        Parameters
        ----------
        data
            The scans, as for `read`.

        Returns
        -------
        pandas.DataFrame
            One row per scan or lot, with the columns of ``nirmill predict``.

        Examples
        --------
        >>> results = model.predict("new.csv", limits={"protein": {"min": 11.5}})
        >>> results[results.decision != "pass"]
        """
        return self.predictions(data, **options).table

    @public(*PREDICT)
    def predictions(self, data: Data, **options: Any) -> Outcome:
        """Do as `predict` does without pandas, which the base install lacks.

        Examples
        --------
        >>> results = model.predictions("new.csv")
        >>> dict(zip(results.header, results.rows[0]))
        """
        wanted = parse_limits(options.get("limits"), self.targets)
        parts = self.read_parts(data, options)
        scans = [scan for part in parts for scan in _judge_scans(self.runtime, part, wanted)]
        if options.get("by_sample"):
            scans = _lots_of(scans, wanted)
        if self.card["simulated"]:
            note("The model learnt from simulated spectra; its numbers say nothing of real grain.")
        return Outcome(*_table_of_findings(self.card, scans))

    @public()
    def save(self, path: FilePath) -> Path:
        """Write the model to ``path``, which ends in ``.onnx``, and any report beside it.

        Examples
        --------
        >>> model.save("protein.onnx")  # and protein.html
        """
        file = model_destination(path)
        report = self._make_report(file.name) if self._make_report else None
        with replacing(file) as scratch:
            scratch.write_bytes(self.content)
            if report is not None:
                with replacing(file.with_suffix(".html")) as page:
                    page.write_text(report, encoding="utf-8")
        beside = f" and its report, {file.with_suffix('.html')}" if report else ""
        note(f"Wrote {file}{beside}.")
        return file

    def read_parts(self, data: Data, options: Mapping[str, Any]) -> list[Spectra]:
        """Read scans, expecting files like those that the model was trained on."""
        source = self.card["source"]
        quantity, unit = Quantity(source["quantity"]), AxisUnit(source["axis"])
        return read_parts(data, options, usual_quantity=quantity, usual_unit=unit)

    def __repr__(self) -> str:
        return f"<nirmill.Model {self.id}: {self.card['kind']}, {self.card['method']}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # A running graph cannot be pickled, and the report needs all of the training data.
        made = (self.content, self.runtime.name, (self.header, self.rows), None, self._held_out)
        return Model, made, {"notes": self.notes}

    def _card_summary(self) -> tuple[list[str], list[list[Cell]]]:
        if not self.runtime.kind.uses_lab_values:
            facts = self.card["kind"], self.card["method"], self.card["training"]["samples"]
            return ["kind", "method", "samples"], [list(facts)]
        return ["target", "unit", "moisture_basis", "method", "samples", "rmsecv"], [
            [name, it["unit"], it["moisture_basis"], it["method"], it["samples"], it["rmsecv"]]
            for name, it in self.card["targets"].items()
        ]


@public()
def load(path: FilePath) -> Model:
    """Open the model file at ``path``, and run its self-test.

    Examples
    --------
    >>> nirmill.load("protein.onnx").predict("new.csv")
    """
    file = as_path(path)
    return Model(runtime.read_model_file(file), str(file))


def as_model(model: ModelSource) -> Model:
    return model if isinstance(model, Model) else load(as_path(model, "a Model or its file"))


def model_destination(path: FilePath) -> Path:
    """Check where a model is to be written. Commands do so before their long work."""
    file = as_path(path)
    # This also keeps swapped arguments from overwriting a table of spectra.
    if file.suffix.lower() != ".onnx":
        raise InputError("model_suffix", "{file}: a model file's name must end in .onnx", file=file)
    require_writable(file)
    require_writable(file.with_suffix(".html"))
    return file


class _Judged(NamedTuple):
    sample: str
    harvest: str
    findings: Findings
    lot: LotSummary | None = None


def _judge_scans(
    model: runtime.Model, scans: Spectra, limits: Mapping[str, Limit]
) -> Iterator[_Judged]:
    """Decide on each scan as a station would."""
    rules, whens = Rules(limits=dict(limits)), whens_of(scans)
    serials = scans.columns.get("instrument", [""] * len(scans))
    predictions = model.judge(scans.absorbance(model.wavelengths_nm), whens, serials)
    for sample, when, prediction in zip(scans.samples, whens, predictions, strict=True):
        yield _Judged(sample, when.name, rules.apply(gather([(model, prediction)])))


def _lots_of(scans: Sequence[_Judged], limits: Mapping[str, Limit]) -> list[_Judged]:
    """Join the scans of each sample id. An id that comes back in another harvest is another lot."""
    lots: dict[tuple[str, str], ProbedLot] = {}
    rules = Rules(limits=dict(limits))
    for row, scan in enumerate(scans, 1):
        lot = lots.setdefault((scan.sample, scan.harvest), ProbedLot(rules, needed=1, most=1))
        lot.add(row, scan.findings)
    summaries = ((name, lot.summary()) for name, lot in lots.items())
    return [_Judged(*name, summary, summary) for name, summary in summaries]


def _table_of_findings(card: Card, scans: Sequence[_Judged]) -> tuple[list[str], list[list[Cell]]]:
    """Return the header and rows of ``nirmill predict``."""
    rows = [
        cells_of(findings, sample, card["simulated"], harvest if "harvests" in card else None)
        | (lot_cells(lot) if lot else {})
        for sample, harvest, findings, lot in scans
    ]
    return list(rows[0]), [list(row.values()) for row in rows]
