"""When a scan was made, on a share whose server has a clock of its own."""

import math
import time
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nirmill_drivers.driver import Span
from nirmill_drivers.instruments.folder.timing import Stamps, when_made

CLOSE_LOOKS, OUTAGE = Span(1499.9, 1500.1), Span(1000, 2000)


def wall_s(monotonic_s):
    return monotonic_s - time.monotonic() + time.time()


def made(seen, skew_s=0.0, copy_of_s=0.0, stated_s=None, is_local=False):
    """A file that arrived at 1500, by a clock that is ``skew_s`` ahead."""
    changed_s = wall_s(1500) + skew_s
    moment = None if stated_s is None else datetime.fromtimestamp(changed_s + stated_s)
    stamps = Stamps(changed_s - copy_of_s, changed_s, 100, is_local)
    return when_made(seen, stamps, moment and moment.date(), moment, True, True)


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e6, 1e6))
def test_a_servers_clock_never_decides_whether_a_file_came_before_an_id(skew_s):
    assert made(OUTAGE, skew_s).span == OUTAGE
    seen = made(CLOSE_LOOKS, skew_s)
    assert seen.span == CLOSE_LOOKS
    assert (seen.aged_from, seen.time.timestamp()) == pytest.approx((1500, wall_s(1500)), abs=2.5)


def test_the_stations_own_stamps_place_a_file_within_an_outage():
    assert made(OUTAGE, is_local=True).span == pytest.approx((1500, 1500), abs=0.1)


def test_a_stamp_in_the_future_tells_nothing_at_the_first_look():
    assert made(Span(-math.inf, 2000), 86_400).aged_from == -math.inf


@pytest.mark.parametrize(("how", "within_s"), [({"copy_of_s": 900}, 3), ({"stated_s": -900}, 63)])
def test_a_copy_or_a_late_export_is_as_old_as_its_scan_whatever_the_servers_clock(how, within_s):
    scan = made(CLOSE_LOOKS, -3600, **how)
    assert (scan.span.earliest, scan.aged_from) == pytest.approx((600, 600), abs=within_s)
    assert (scan.time.timestamp(), scan.doubt) == (pytest.approx(wall_s(600), abs=1), None)
