from tests.support.chaos import Chaos


def test_no_result_is_lost_or_duplicated_by_kills_and_broken_links(tmp_path):
    outcome = Chaos(tmp_path, results=600, seed=1).run(kills=9, link_faults=4, end_half_open=False)
    assert (outcome.lost, outcome.duplicated) == (0, 0)
    assert outcome.exports_are_equal
    assert outcome.samples == [f"{row:05}" for row in range(1, 601)]
