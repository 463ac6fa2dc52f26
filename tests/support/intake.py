"""A wheat intake with lots, a derived value and grades, on toy models."""

from tests.support.bench_driver import AXIS_NM, absorbance_of
from tests.support.station import write_recording

WHEAT = {
    "models": ["protein.onnx"],
    "limits": {"protein": {"min": 10}},
    "lot": {"scans": 3},
    "derived": {"gluten": {"from": "protein", "times": 3, "plus": -9}},
    "grades": [
        {"name": "A", "bin": 1, "limits": {"protein": {"min": 13}}},
        {"name": "B", "bin": 2},
    ],
}
PADDY = {
    "models": ["moisture.onnx"],
    "limits": {"moisture": {"max": 14.5}},
    "lot": {"scans": 3},
    "entered": {"head_rice": {"unit": "%", "range": [20, 75]}},
    "derived": {
        "dry_tonnes": {"from": "tonnes", "moisture": "moisture", "shrink_to": 14},
        "premium": {"from": "head_rice", "steps": [[0, -10], [50, 0], [55, 6]], "unit": "EUR/t"},
    },
    "grades": [
        {"name": "A", "bin": 1, "limits": {"head_rice": {"min": 55}}},
        {"name": "B", "bin": 2},
    ],
}


def intake(station, proteins, others=(), **rules):
    """Start a station whose scans give these proteins in turn. A rule of None is left out."""
    write_recording(station.folder / "scans.csv", proteins)
    wheat = {key: rule for key, rule in (WHEAT | rules).items() if rule is not None}
    return station.configure(products={"wheat": wheat, **dict(others)}).start()


def probe(station, sample, count):
    return [station.scan(sample=sample) for _ in range(count)]


def write_probes(path, probes):
    """Write a table with a row for each sample id, protein and supplier."""
    lines = [["sample", "supplier", *AXIS_NM.tolist()]]
    lines += [[sample, by, *absorbance_of(protein).tolist()] for sample, protein, by in probes]
    path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
