from datetime import UTC, datetime, timedelta
from itertools import pairwise

import numpy as np

from nirmill_agent.hub.web.display.charts import Window, trends
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.records.rows import Row
from tests.support.hub import measurement, result

START = datetime(2027, 3, 28, 0, 30, tzinfo=UTC)
HOUR = Window(START.timestamp(), START.timestamp() + 3600)


def spec_of(parts):
    """The chart of values by their second in the hour."""
    rows = [
        Row(second, result(time=timestamp(START + timedelta(0, second)), values={"protein": part}))
        for second, part in parts.items()
    ]
    [chart] = trends(rows[-1].message, rows, HOUR)
    return chart.spec


def test_a_crowded_hour_keeps_its_extremes_its_failure_and_its_outage():
    values = np.random.default_rng(0).normal(13, 0.3, 3600).round(3).tolist()
    parts = {second: measurement(values[second]) for second in (*range(900), *range(1050, 3600))}
    spec = spec_of(parts | {2000: measurement(13, "fail")})
    assert len(spec["x"]) < 500
    shown = [part["value"] for part in parts.values()]
    assert (min(spec["value"]), max(spec["value"])) == (min(shown), max(shown))
    assert spec["ids"][spec["mark"].index("fail")] == 2000
    [(before, after)] = [(a, b) for a, b in pairwise(spec["ids"]) if b - a > spec["gap_s"]]
    assert before < 900 < 1050 <= after


def test_a_value_on_another_basis_is_left_off_the_axis():
    spec = spec_of({0: measurement(15), 1: measurement(13, moisture_basis=12)})
    assert spec["value"] == [None, 13]


def test_times_follow_a_change_of_the_clocks(time_zone):
    time_zone("Europe/Rome")
    spec = spec_of({0: measurement(), 1800: measurement()})
    assert spec["offset_s"] == [(HOUR.start, 3600), (HOUR.start + 1800, 7200)]
