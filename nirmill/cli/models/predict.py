"""``nirmill predict``"""

from collections.abc import Mapping

from nirmill.cli.options import AxisOption, Data, LimitOption, ModelFile, QuantityOption
from nirmill.cli.output import print_table
from nirmill_agent.csv_table import Cell
from nirmill_agent.model import Model, Prediction
from nirmill_agent.model.files import read_for
from nirmill_agent.results.limits import Limit, parse_limits
from nirmill_drivers.audience import note


def predict(
    model_file: ModelFile,
    data: Data,
    limit: LimitOption = None,
    quantity: QuantityOption = None,
    axis: AxisOption = None,
) -> None:
    """Print one row per scan: its status, then each value with its 95% interval, or a verdict."""
    model = Model.load(model_file)
    limits = parse_limits(limit or [], model.targets)
    rows = []
    for spectra in read_for(model.card, data, quantity, axis):
        predictions = model.predict(spectra.absorbance(model.wavelengths_nm))
        instruments = spectra.columns.get("instrument", [""] * len(spectra))
        for sample, prediction, instrument in zip(
            spectra.samples, predictions, instruments, strict=True
        ):
            judged = prediction.doubted(model.foreign_instrument(instrument))
            rows.append([sample, *_cells(judged, limits)])
    header = ["sample", "status"]
    for target in model.targets:
        header += [target, f"{target}_low", f"{target}_high"]
    if model.card["kind"] == "authenticity":
        header += ["verdict", "score"]
    header += [*(f"{target}_limit" for target in limits), "reasons"]
    if model.card["simulated"]:
        note("This model was trained on simulated spectra; its numbers say nothing of real grain.")
        header.append("simulated")
        rows = [[*row, "true"] for row in rows]
    print_table(header, rows)


def _cells(prediction: Prediction, limits: Mapping[str, Limit]) -> list[Cell]:
    cells: list[Cell] = [prediction.status]
    for value in prediction.values.values():
        cells += [value.value, value.low, value.high]
    cells += prediction.authenticity or ()
    cells += [limit.outcome(prediction.values[target]) for target, limit in limits.items()]
    return [*cells, " | ".join(prediction.reasons)]
