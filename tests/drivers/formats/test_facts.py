from datetime import date

import numpy as np
import pytest

from nirmill_drivers.formats.facts import scan_facts
from nirmill_drivers.spectra import Spectra


def facts(columns):
    cells = {name: [cell] for name, cell in columns.items()}
    return scan_facts(Spectra(np.ones((1, 2)), np.array([1.0, 2]), ["a"], columns=cells))[0]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"time": "2026-08-03T14:05:09+02:00"}, "2026-08-03T14:05:09+02:00"),
        ({"time": "2026-08-03T14:05:09.5Z"}, "2026-08-03T14:05:09.500000+00:00"),
        ({"Created At (UTC)": "2026-08-03 14:05"}, "2026-08-03T14:05:00+00:00"),
        ({"Date-Time": "2026/8/3T14:5:9"}, "2026-08-03T14:05:09"),
        ({"Uhrzeit": "14:05", "Datum": "03.08.26"}, "2026-08-03T14:05:00"),
        ({"Date": "2026-08-03T00:00:00", "Time": "14:05:09"}, "2026-08-03T14:05:09"),
        ({"Date": "8/13/2026 2:05:09 PM"}, "2026-08-13T14:05:09"),
        ({"Date": "13/08/2026 12:05 am"}, "2026-08-13T00:05:00"),
        ({"time": "14 Aug 2020 10:11"}, "2020-08-14T10:11:00"),
        ({"time": "Mon Aug 3 14:05:09 2020"}, "2020-08-03T14:05:09"),
        ({"time": "Monday, August 3rd, 2020 2:05 PM"}, "2020-08-03T14:05:00"),
        ({"Datum": "Di, 3. März 2020 14:05"}, "2020-03-03T14:05:00"),
        ({"Date": "3 août 2020 14:05"}, "2020-08-03T14:05:00"),
        ({"Fecha": "3 de diciembre de 2020 14:05"}, "2020-12-03T14:05:00"),
        ({"time": "2020年8月3日 14:05"}, "2020-08-03T14:05:00"),
        ({"time": "14:05 2020-08-03"}, "2020-08-03T14:05:00"),
        ({"Date": "03/08/2026 14:05"}, None),
        ({"Date": "2026-08-03 25:05"}, None),
        ({"peak time": "2026-08-03 14:05"}, None),
    ],
)
def test_a_time_is_read_only_where_it_is_certain(columns, expected):
    moment = facts(columns).time
    assert (moment and moment.isoformat()) == expected


@pytest.mark.parametrize(
    ("cell", "day"), [("03/04/2019 10:00", date(2019, 4, 3)), ("44057.42", date(2020, 8, 14))]
)
def test_an_uncertain_time_still_gives_the_latest_day(cell, day):
    assert facts({"time": cell})[1:3] == (None, day)


def test_product_and_day():
    found = facts({"Product": "wheat", "Date": "2026-08-03", "Supplier": "Acme", "Note": ""})
    assert found == ("wheat", None, date(2026, 8, 3), None)
