"""How often a station reports drift: on a real year that its model lacks, and on known years."""

import sys
import tempfile
from pathlib import Path

from tests.support.harvests import play, read_harvests, train_without
from tests.support.station import Station

TARGETS = {"barley": "moisture", "wheat": "protein", "maize": "protein", "cassava": "carotene"}
LEAST_SAMPLES = 20


def main(data):
    outcomes = []
    for crop, target in TARGETS.items():
        table = read_harvests(Path(data), crop)
        counts = table.dropna(subset=[target])["year"].value_counts().sort_index()
        for year in counts.index[counts >= LEAST_SAMPLES]:
            with tempfile.TemporaryDirectory() as scratch, Station(Path(scratch)) as station:
                known, new = train_without(station, table, target, year)
                (_, false_alarm), (results, alarm) = play(station, known), play(station, new)
            outcomes.append((false_alarm, alarm, all(result["check_due"] for result in results)))
            print(f"{crop} {year}: drift on known years {false_alarm}, on this one {alarm}")
    false_alarms, alarms, due = map(sum, zip(*outcomes, strict=True))
    print(f"of {len(outcomes)} new years: check due on every scan in {due}, drift in {alarms}")
    print(f"of {len(outcomes)} runs on known years: drift in {false_alarms}")


if __name__ == "__main__":
    main(sys.argv[1])
