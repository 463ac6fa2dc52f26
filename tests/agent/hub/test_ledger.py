from hypothesis import given
from hypothesis import strategies as st

from nirmill_agent.hub.ingest.sequence_tracker import MAX_REQUESTS, Ledger

numbers = st.integers(1, 80)


def members(spans):
    return {number for first, last in spans for number in range(first, last + 1)}


def offering(newest, held=()):
    ledger = Ledger(held)
    ledger.offer(newest)
    assert ledger.requests(now=0) == [], "what was just offered may be on its way"
    return ledger


@given(st.lists(numbers | st.tuples(numbers, numbers)))
def test_every_number_is_held_or_missing_or_a_known_gap(steps):
    ledger, held, gone = Ledger(newest=80), set(), set()
    for step in steps:
        if isinstance(step, int):
            ledger.hold(step)
            held.add(step)
        else:
            ledger.give_up(*step)
            gone |= members([step])
    missing = set(range(1, 81)) - held - gone
    for view in (ledger, Ledger(ledger.held, ledger.gone, ledger.newest)):
        assert members(view.missing(80)) == missing
        assert members(view.known_gaps(offered=80)) == gone - held
        assert view.settled.unbroken_to == min(missing, default=81) - 1


@given(st.sets(numbers))
def test_few_requests_cover_all_that_is_missing(held):
    requests = offering(80, [(number, number) for number in held]).requests(now=1)
    assert len(requests) <= MAX_REQUESTS
    assert members(requests) >= set(range(1, 81)) - held


def test_a_replay_that_moves_is_left_alone():
    ledger = offering(100)
    assert ledger.requests(now=1) == [(1, 100)]
    for second in range(2, 50):
        ledger.hold(second)
        assert ledger.requests(now=second) == []


def test_a_stalled_replay_is_asked_for_ever_more_rarely():
    ledger = offering(5)
    assert [now for now in range(1, 40) if ledger.requests(now)] == [1, 3, 7, 15, 31]
    ledger.ask_afresh()
    assert ledger.requests(now=40) == [(1, 5)]


def test_a_gap_that_never_fills_does_not_delay_a_new_one():
    ledger = offering(1)
    for now in range(1, 70):
        ledger.requests(now)
    ledger.offer(3)
    ledger.hold(3)
    assert ledger.requests(now=70) + ledger.requests(now=71) == [(2, 2)]


def test_a_long_replay_waits_its_turn():
    ledger = offering(1000)
    assert ledger.requests(now=1, at_most=400) == []
    assert ledger.requests(now=2) == [(1, 1000)]
    assert (ledger.in_transit(now=3), ledger.in_transit(now=9)) == (1000, 0)
