"""The demo's stations: what each measures, how its model is made, and its configuration."""

from datetime import date
from pathlib import Path
from typing import NamedTuple

SITE = "demo-mill"
LAB_FILE = "simulated-lab.csv"
PADDY_LAB_FILE = "simulated-paddy-lab.csv"
# The models are checked on this year's harvest, and the wheat is of the next.
_NEXT_HARVEST = f"{date.today().year}/{date.today().year + 1}"
# One recipe and few folds: a real calibration deserves the full search, which takes longer.
_QUICK = f"--method pls --preprocess snv,d1:15 --folds 3 --harvest {date.today().year}"

_CONFIG = """\
site = "{site}"
station = "{line.station}"
data_dir = "{line.station}"
remote_commands = true

[products.{line.product}]
models = ["{line.material}.onnx"]
{line.rules}

[instrument]
driver = "simulated"
material = "{line.material}"
seed = {line.seed}
fakes = 0.08
bad_scans = 0.03
probes = {line.probes}
lab_file = "{line.lab_file}"
suppliers = 4
past_samples = 96

[scan]
trigger = "interval"
every_s = {line.every_s}

[rollout]
public_keys = ["rollout.pub"]

[mqtt]
url = "{url}"
"""
_WHEAT = """\
limits = { moisture = { max = 15 } }
lot = { scans = 3 }
derived.protein_12 = { from = "protein", moisture = "moisture", basis = 12 }
grades = [
    { name = "A", bin = 1, limits = { protein_12 = { min = 13 } } },
    { name = "B", bin = 2, limits = { protein_12 = { min = 11.5 } } },
    { name = "Feed", bin = 3 },
]"""
_PADDY = """\
limits = { moisture = { max = 17 } }
lot = { scans = 2 }
entered = { head_rice = { unit = "%", range = [20, 75] } }
derived.dry_tonnes = { from = "tonnes", moisture = "moisture", shrink_to = 14 }
derived.premium = { from = "head_rice", steps = [[0, -10], [50, 0], [55, 6]], unit = "EUR/t" }
grades = [{ name = "A", bin = 4, limits = { head_rice = { min = 55 } } }, { name = "B", bin = 5 }]
"""


class Line(NamedTuple):
    station: str
    material: str
    product: str
    training: str
    rules: str
    seed: int
    every_s: float
    probes: int = 1
    lab_file: str = LAB_FILE

    def model_commands(self) -> list[list[str]]:
        """The arguments of the ``nirmill`` commands that make the model."""
        command, *options = self.training.split()
        table = f"{self.material}.csv"
        return [
            ["simulate", self.material, "--samples", "120", "-o", table],
            [command, table, *options, "-o", f"{self.material}.onnx"],
        ]

    def write_config(self, folder: Path, broker_url: str) -> Path:
        file = folder / f"{self.station}.toml"
        text = _CONFIG.format(site=SITE, line=self, url=broker_url)
        file.write_text(text, encoding="utf-8")
        return file


LINES = (
    Line(
        station="wheat-intake",
        material="wheat",
        product="wheat",
        training=f"train --target protein --target moisture --unit % {_QUICK}",
        rules=f'harvest = "{_NEXT_HARVEST}"\n{_WHEAT}',
        seed=5,
        every_s=3.0,
        probes=3,
    ),
    Line(
        station="paddy-intake",
        material="paddy",
        product="paddy",
        training=f"train --target moisture --unit % {_QUICK}",
        rules=_PADDY,
        seed=6,
        every_s=20.0,
        probes=2,
        lab_file=PADDY_LAB_FILE,
    ),
    Line(
        station="rice-flour",
        material="rice",
        product="rice-flour",
        training=f"train --pasting {_QUICK}",
        rules="limits = { peak = { min = 1200 }, final = { max = 4800 } }",
        seed=4,
        every_s=3.0,
    ),
    Line(
        station="black-rice",
        material="black-rice",
        product="black-rice",
        training="train-authenticity --genuine brand=A --name brand-A --preprocess snv",
        rules="",
        seed=2,
        every_s=3.5,
    ),
    Line(
        station="durum-intake",
        material="durum",
        product="durum",
        training=f"train --target durum --unit durum=% {_QUICK}",
        rules="limits = { durum = { min = 92 } }",
        seed=3,
        every_s=4.0,
    ),
)
