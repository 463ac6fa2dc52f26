from hypothesis import given
from hypothesis import strategies as st

from nirmill_agent.hub.ingest.station_sync import MAX_REQUESTS, SequenceTracker

numbers = st.integers(1, 80)


def members(spans):
    return {number for first, last in spans for number in range(first, last + 1)}


def offering(newest, held=()):
    tracker = SequenceTracker(held)
    tracker.offer(newest)
    assert tracker.requests(now=0) == [], "what was just offered may be on its way"
    return tracker


@given(st.lists(numbers | st.tuples(numbers, numbers)))
def test_every_number_is_held_or_missing_or_a_known_gap(steps):
    tracker, held, gone = SequenceTracker(newest=80), set(), set()
    for step in steps:
        if isinstance(step, int):
            tracker.hold(step, step)
            held.add(step)
        else:
            tracker.give_up(*step)
            gone |= members([step])
    missing = set(range(1, 81)) - held - gone
    for view in (tracker, SequenceTracker(tracker.held, tracker.gone, tracker.newest)):
        assert members(view.missing(80)) == missing
        assert members(view.gone) - held == gone - held
        assert view.settled.unbroken_to == min(missing, default=81) - 1


@given(st.sets(numbers))
def test_few_requests_cover_all_that_is_missing(held):
    requests = offering(80, [(number, number) for number in held]).requests(now=1)
    assert len(requests) <= MAX_REQUESTS
    assert members(requests) >= set(range(1, 81)) - held


def test_a_replay_that_moves_is_left_alone():
    tracker = offering(100)
    assert tracker.requests(now=1) == [(1, 100)]
    for second in range(2, 50):
        tracker.hold(second, second)
        assert tracker.requests(now=second) == []


def test_a_stalled_replay_is_asked_for_ever_more_rarely():
    tracker = offering(5)
    assert [now for now in range(1, 40) if tracker.requests(now)] == [1, 3, 7, 15, 31]
    tracker.ask_afresh()
    assert tracker.requests(now=40) == [(1, 5)]


def test_a_gap_that_never_fills_does_not_delay_a_new_one():
    tracker = offering(1)
    for now in range(1, 70):
        tracker.requests(now)
    tracker.offer(3)
    tracker.hold(3, 3)
    assert tracker.requests(now=70) + tracker.requests(now=71) == [(2, 2)]


def test_a_long_replay_waits_its_turn():
    tracker = offering(1000)
    assert tracker.requests(now=1, at_most=400) == []
    assert tracker.requests(now=2) == [(1, 1000)]
    assert (tracker.in_transit(now=3), tracker.in_transit(now=9)) == (1000, 0)
