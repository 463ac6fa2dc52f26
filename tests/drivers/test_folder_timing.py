"""When a scan was made, on a share whose server has a clock of its own."""

import math
import time
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nirmill_drivers.driver import Span
from nirmill_drivers.instruments.folder.timing import ServerClock, Stamps

OWN_DISK, SHARE = 1, 2


def stamps(saved_at, skew_s, copy_of_s=0.0):
    changed_s = saved_at - time.monotonic() + time.time() + skew_s
    return Stamps(changed_s - copy_of_s, changed_s, 100, SHARE)


def watched_clock(skew_s):
    """A clock that has seen two files appear."""
    clock = ServerClock(OWN_DISK)
    for saved_at in (100.1, 130.2):
        clock.observe(stamps(saved_at, skew_s), Span(saved_at - 0.1, saved_at + 0.15))
    return clock


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e6, 1e6), st.floats(1001, 1999))
def test_a_file_saved_during_an_outage_is_placed_whatever_the_servers_clock(skew_s, saved_at):
    span = watched_clock(skew_s).saved(stamps(saved_at, skew_s), Span(1000, 2000))
    assert span.earliest - 0.3 <= saved_at <= span.latest + 0.3
    assert span.latest - span.earliest < 3


@pytest.mark.parametrize("skew_s", [-50, 0, 50])
def test_a_clock_that_has_not_been_observed_is_not_believed_to_the_second(skew_s):
    span = ServerClock(OWN_DISK).saved(stamps(1500, skew_s), Span(1000, 2000))
    assert span.earliest < 1495 < 1505 < span.latest


def test_a_stamp_in_the_future_tells_nothing_at_the_first_look():
    seen = Span(-math.inf, 2000)
    assert ServerClock(OWN_DISK).saved(stamps(1500, 86_400), seen) == seen


def test_a_copy_is_as_old_as_its_original():
    span = watched_clock(3600).saved(stamps(1500, 3600, copy_of_s=900), Span(1499.9, 1500.1))
    assert span == pytest.approx((600, 600), abs=3)


def test_a_time_column_is_read_by_the_servers_clock():
    clock, file = watched_clock(-3600), stamps(1500, -3600)
    saved, stated = clock.saved(file, Span(1499.9, 1500.1)), datetime.fromtimestamp(file.modified_s)
    made = clock.made(saved, file, stated.date(), stated)
    assert (made.span, made.doubt) == (pytest.approx((1500, 1500), abs=0.5), None)
