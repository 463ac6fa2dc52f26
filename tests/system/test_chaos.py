import pytest

from tests.support.chaos import PROBES, Chaos, truck


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_no_result_or_lot_is_lost_or_duplicated_by_kills_and_broken_links(tmp_path, database):
    chaos = Chaos(tmp_path, results=450, seed=1, postgresql=database == "postgresql")
    outcome = chaos.run(kills=6 if database == "sqlite" else 4, link_faults=2, end_half_open=False)
    assert (outcome.lost, outcome.duplicated) == (0, 0)
    assert outcome.exports_are_equal
    assert outcome.samples == [truck(row) for row in range(450)]
    assert outcome.lots == outcome.samples[::PROBES]
