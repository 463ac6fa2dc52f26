import time

import pytest

from nirmill_agent.station import clock


def set_clock(monkeypatch, by_s, synced=True):
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + by_s)
    monkeypatch.setattr(clock, "is_synced", lambda: synced)


@pytest.mark.parametrize("jump_s", [-86400, 86400])
def test_a_jump_is_noticed_once_and_ages_nothing(monkeypatch, jump_s):
    watch, then = clock.Clock(), clock.now()
    name = watch.id
    set_clock(monkeypatch, jump_s)
    assert watch.jumped_s() == pytest.approx(jump_s, abs=2)
    assert (watch.jumped_s(), watch.id != name) == (0, True)
    assert 0 <= clock.age_s(then) < 600


@pytest.mark.parametrize(
    ("was_synced", "is_synced", "age_s"),
    [(True, True, 7200), (True, False, None), (False, True, None)],
)
def test_age_across_a_reboot_needs_a_true_clock_at_both_ends(
    monkeypatch, was_synced, is_synced, age_s
):
    then = {**clock.now(), "boot": "earlier", "synced": was_synced}
    set_clock(monkeypatch, 7200, is_synced)
    assert clock.age_s(then) == (age_s and pytest.approx(age_s, abs=600))
