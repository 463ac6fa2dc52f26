"""The work of jobs, done in this process on scripted stations' scans."""

import json
from datetime import UTC, datetime, timedelta

import onnx
import pytest

import nirmill
from nirmill.jobs import checking, lab_entry, making, recent_scans
from nirmill.jobs.work import perform
from nirmill_agent.hub.calibrations import questions
from nirmill_agent.hub.store.calibrations import files, jobs, lab_values, models
from nirmill_agent.hub.store.calibrations.jobs import Outcome, Request, Upload
from nirmill_agent.hub.store.calibrations.models import facts_of
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.database import Location
from nirmill_agent.hub.store.upkeep.opening import open_store
from nirmill_agent.model.operations import LAB, SETTINGS
from nirmill_agent.protocol.wire import timestamp
from nirmill_drivers.formats import Hints
from nirmill_drivers.keywords import keywords_of
from nirmill_training.tasks.authenticity.task import AuthenticityTask
from nirmill_training.tasks.identity.task import IdentityTask
from nirmill_training.tasks.regression.task import RegressionTask
from tests.support.calibration import QUICK, simulated_wheat
from tests.support.hub import result, spectrum
from tests.support.hub_records import correction, deliver
from tests.support.models import grains, write_table

PLACE = Place("north-mill", "intake-1", "wheat", "protein")
OLD, NEW = simulated_wheat(1, 40, 2025), simulated_wheat(2, 24, 2026, lab_offset=0.5)
AXIS = list(OLD.columns[4:])
NOON = datetime.now(UTC).astimezone().replace(hour=12)
STEPS = {
    "select": recent_scans.select,
    "explore": recent_scans.explore,
    "lab": lab_entry.enter,
    "check": checking.check,
    "adjust": making.adjust,
    "train": making.train,
}


@pytest.fixture(scope="module")
def model():
    terms = {"unit": "%", "moisture_basis": 12, "lab_moisture": 12}
    return nirmill.train(OLD, targets=["protein"], folds=3, **terms, **QUICK)


class Bench:
    def __init__(self, store, model):
        self.store, self.model, self.seq = store, model, 0
        self.adopt(model)

    def scan(self, sample, days_ago=1, **changes):
        row, self.seq = self.seq % len(NEW), self.seq + 1
        when = {"time": timestamp(NOON - timedelta(days=days_ago, seconds=-self.seq))}
        scan = {
            "wavelengths_nm": list(map(float, AXIS)),
            "absorbance": NEW[AXIS].iloc[row].tolist(),
        }
        made = result(self.seq, sample=sample, harvest="2026", simulated=True, **when, **changes)
        deliver(self.store, made, spectrum(self.seq, **when, **scan))
        return made

    def upload(self, text, name="lab.csv"):
        return Upload(name, files.keep(self.store, text.encode()))

    def run(self, kind, place=PLACE, steps=STEPS, **request):
        request = Request(**{"active": self.model.id, "instrument": "5510004"} | request)
        with self.store.writing() as connection:
            job_id = jobs.add(connection, place, kind, request, "ann")
        perform(self.store.location, job_id, steps)
        with self.store.reading() as view:
            return jobs.load(view, place, job_id)

    def adopt(self, model, place=PLACE):
        facts = facts_of(self.store, model.content, model.runtime.card, "uploaded", "ann")
        with self.store.writing() as connection:
            models.add(connection, place, model.id, facts)

    def enter(self, text, **answers):
        return self.run("lab", lab=self.upload(text), answers=answers)

    def enter_new(self, count):
        for sample in NEW["sample"][:count]:
            self.scan(sample)
        dry = NEW[["sample"]].assign(**{"Protein (% db)": NEW["protein"] / 0.88})
        return self.enter(dry[:count].to_csv(index=False))

    def values(self):
        with self.store.reading() as view:
            return lab_values.newest(view, PLACE)[::-1]

    def record(self, job, place=PLACE):
        assert job.state == "done", job.outcome.message
        with self.store.reading() as view:
            return models.load(view, place, job.outcome.model)


@pytest.fixture
def bench(tmp_path, model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open_store(Location.of(tmp_path / "hub")) as opened:
        yield Bench(opened, model)


def test_every_option_of_the_readers_is_a_field():
    assert keywords_of(Hints, *LAB).keys() <= questions.OF_JOB["train"].keys()


@pytest.mark.parametrize("kind", SETTINGS)
def test_the_methods_on_offer_are_those_that_exist(kind):
    task = {it.KIND: it for it in (RegressionTask, AuthenticityTask, IdentityTask)}[kind]
    assert set(keywords_of(SETTINGS[kind])["method"].choices) == set(task.METHODS)


def test_a_value_goes_only_to_the_scans_that_it_can_belong_to(bench):
    for sample, days_ago in [("T1", 3), ("T1", 2), ("T2", 3), ("T2", 2), ("Ä 7", 1), ("Ä 7", 1)]:
        bench.scan(sample, days_ago)
    bench.scan("rye", product="rye")
    bench.scan("other", instrument={"driver": "nirscan", "serial": "2"})
    bench.scan("00417")
    bench.scan("old")
    day = (NOON - timedelta(days=3)).date()
    rows = [f"T1,{day}", f"T1,{day + timedelta(1)}", "T2,", "ä  7,", "rye,", "other,", "417,"]
    rows += [f"old,{day - timedelta(400)}"]
    lines = [f"{row},{10 + at}" for at, row in enumerate(rows)]
    job = bench.enter("\n".join(["sample,date,protein (12% mb)", *lines]))
    assert "3 of 8 samples match" in job.outcome.message
    matched = [(it.sample, it.scans, it.value) for it in bench.values() if it.scans]
    assert matched == [("T1", (1,), 10), ("T1", (2,), 11), ("Ä 7", (5, 6), 13)]
    why = dict(job.outcome.rows)
    assert "give the day of its scan" in why["T2"]
    assert "another site, date or year" in why["old"]


@pytest.mark.parametrize("has_lots", [False, True])
def test_two_loads_of_one_id_on_one_day_are_two_samples(bench, has_lots):
    for sample, key in [("T1", "a"), ("T1", "a"), *[("T2", "b")] * (not has_lots), ("T1", "c")]:
        lot = {"id": key, "sample": sample, "scans": 1, "needed": 3, "closed": False, "advice": ""}
        bench.scan(sample, **{"lot": lot} if has_lots else {})
    assert "several loads" in bench.enter("sample,protein (12% mb)\nT1,12").outcome.message
    lots = [
        row[4]
        for row in sorted(bench.run("select").outcome.rows, key=lambda row: row[3])
        if row[0] == "T1"
    ]
    bench.enter("sample,lot,protein (12% mb)\nT1,{},12\nT1,{},14".format(*lots))
    assert [(it.scans, it.value) for it in bench.values()] == [((1, 2), 12), ((bench.seq,), 14)]


def test_the_count_of_each_value_and_the_columns_not_used_are_said(bench):
    model = nirmill.train(
        OLD.assign(moisture=OLD["protein"] + 1), "protein, moisture", folds=3, **QUICK
    )
    bench = Bench(bench.store, model)
    bench.scan("T1")
    outcome = bench.enter("sample,protien,moisture\nT1,12,13").outcome
    assert "0 of protein, 1 of moisture" in outcome.message
    assert "No values were kept from these columns: protien" in outcome.notes
    assert "did you mean 'protien'" in " ".join(outcome.notes)
    assert [row[0] for row in bench.run("select").outcome.rows] == ["T1"]


def test_a_value_of_another_site_is_not_taken(bench):
    bench.scan("T1")
    bench.enter("sample,Mill site,protein (12% mb)\nT1,South mill,9\nT1,North Mill,12")
    assert [(it.value, it.scans) for it in bench.values()] == [(9, ()), (12, (1,))]


def test_an_unknown_basis_is_asked_for_and_then_converted(bench):
    bench.scan("T1")
    text = "sample,protein,moisture\nT1,12,15\nT1,12.2,15"
    job = bench.enter(text)
    assert (job.state, job.outcome.asks, bench.values()) == ("failed", ["lab_moisture"], [])
    bench.enter(text, lab_moisture="moisture")
    [value] = bench.values()
    assert (value.value, value.moisture_basis) == (pytest.approx(12.1 * 88 / 85), 12)


def test_a_corrected_id_loses_its_value_and_select_skips_what_is_analysed(bench):
    first = bench.scan("wrong")
    bench.scan("done")
    bench.scan("open")
    bench.scan("last year", days_ago=300)
    bench.enter("sample,protein (12% mb)\nwrong,12\ndone,13")
    deliver(bench.store, correction(1, first, "right"))
    assert "corrected: wrong" in " ".join(bench.run("check").outcome.notes)
    assert {row[0] for row in bench.run("select").outcome.rows} == {"open", "right"}


@pytest.mark.parametrize(("count", "held"), [(12, 0), (13, 3), (24, 8)])
def test_samples_are_held_back_only_while_ten_remain(bench, count, held):
    bench.enter_new(count)
    job = bench.run("adjust")
    record = bench.record(job)
    assert job.outcome.rows[0][1] == count - held
    assert record.facts.harvests == ["2025", "2026"]
    assert [it.samples for it in record.comparison.contests] == [held] * bool(held)
    if count == 24:
        [contest] = record.comparison.contests
        assert (contest.verdict, contest.old_bias) == ("better", pytest.approx(-0.5, abs=0.2))


def test_retraining_keeps_the_unit_and_basis(bench):
    bench.enter_new(12)
    old = bench.upload(OLD.rename(columns={"protein": "protein (12% mb)"}).to_csv(index=False))
    facts = bench.record(bench.run("train", scans=[old], answers=QUICK)).facts
    target = facts.targets["protein"]
    assert (target.unit, target.moisture_basis, facts.samples) == ("%", 12, 52)
    assert (facts.harvests, facts.recipe.scans) == (["2025", "2026"], [old])


def test_a_first_model_learns_from_stored_scans_alone(bench):
    place = PLACE._replace(slot="")
    for sample in NEW["sample"]:
        bench.scan(sample)
    lab = bench.upload(NEW[["sample"]].assign(**{"Ash (%)": NEW["protein"]}).to_csv(index=False))
    named = {"targets": "ash"}
    assert bench.run("lab", place, active=None, lab=lab, answers=named).state == "done"
    facts = bench.record(bench.run("train", place, active=None, answers=named | QUICK), place).facts
    assert (facts.targets["ash"].unit, facts.samples, facts.simulated) == ("%", 24, True)


@pytest.mark.parametrize(
    ("answer", "kind"), [({"genuine": "brand=A"}, "authenticity"), ({"label": "brand"}, "identity")]
)
def test_the_other_kinds_of_model_are_trained_from_files(bench, answer, kind):
    place = Place("north-mill", "", "wheat", "")
    brands = (OLD["protein"] > OLD["protein"].median()).map({True: "A", False: "B"})
    scans = [bench.upload(OLD.assign(brand=brands).to_csv(index=False), "../../scans.csv")]
    answers = answer | {"preprocess": "snv"}
    job = bench.run("train", place, active=None, scans=scans, answers=answers)
    assert bench.record(job, place).facts.kind == kind


def test_a_lab_file_is_paired_by_row_with_uploaded_scans_alone(bench):
    bench.enter_new(8)
    lab = bench.upload(OLD["protein"].to_csv(index=False, header=["protein (12% mb)"]))
    answers = {"lab_by_row": "on"}
    refused = bench.run("train", lab=lab, answers=answers)
    assert "no order to pair rows by" in refused.outcome.message
    scans = [bench.upload(OLD.drop(columns="protein").to_csv(index=False), "scans.csv")]
    job = bench.run("train", scans=scans, lab=lab, answers=answers | {"files_only": "on"})
    assert "the result is the present model" in job.outcome.message


@pytest.mark.parametrize("is_released", [False, True])
def test_retraining_remembers_which_rows_are_genuine(bench, tmp_path, is_released):
    scans = grains({"true": 40, "fake": 30})
    said = {"genuine": "label=true", "name": "brand", "false_reject": 0.1, "method": "gauss"}
    old = nirmill.train_authenticity(scans, preprocess="snv", **said)
    if is_released:
        card = {name: it for name, it in old.card.items() if name != "options"}
        graph = onnx.load_model_from_string(old.content)
        onnx.helper.set_model_props(graph, {"nirmill": json.dumps(card)})
        old = nirmill.Model(graph.SerializeToString())
    bench = Bench(bench.store, old)
    more = write_table(tmp_path / "more.csv", grains({"true": 40, "fake": 30}, 1))
    record = bench.record(bench.run("train", scans=[bench.upload(more.read_text(), "scans.csv")]))
    with bench.store.reading() as view:
        new = nirmill.Model(files.load(view, record.facts.digest))
    assert said.items() <= new.card["options"].items()
    assert is_released or new.card["options"] == old.card["options"]
    assert (new.predict(grains({"fake": 30}, 2)).verdict == "genuine").mean() < 0.2


# A 0 is not kept at all, so the sample's earlier value stands.
@pytest.mark.parametrize(("typo", "samples"), [(1.2, 7), (0, 8)])
def test_a_typo_among_the_held_back_samples_does_not_turn_off_the_guard(bench, typo, samples):
    bench.enter_new(8)
    bench.enter(f"sample,protein (12% mb)\n{NEW['sample'][0]},{typo}")
    bench.adopt(off := nirmill.adjust(bench.model, bias={"protein": -0.4}, why="a slip"))
    job = bench.run("compare", steps={"compare": checking.compare}, model=off.id)
    [contest] = bench.record(job).comparison.contests
    assert (contest.samples, contest.is_doubtful) == (samples, True)


def test_a_job_that_is_cancelled_at_its_last_moment_stores_nothing(bench):
    def enter_and_cancel(work):
        outcome = lab_entry.enter(work)
        with bench.store.writing() as connection:
            jobs.finish(connection, work.job.id, "cancelled", Outcome())
        return outcome

    bench.scan("T1")
    lab = bench.upload("sample,protein (12% mb)\nT1,12")
    assert bench.run("lab", steps={"lab": enter_and_cancel}, lab=lab).state == "cancelled"
    assert bench.values() == []


def test_stored_scans_are_drawn_with_their_lab_values_on_each_database(
    store, model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    bench = Bench(store, model)
    bench.enter_new(6)
    bench.scan("without a value")
    bench.scan("too old", days_ago=40)
    outcome = bench.run("explore").outcome
    with store.reading() as view:
        page = files.load(view, outcome.report).decode()
    assert outcome.message == "Drew 7 scans"
    assert ("without a value" in page, "too old" in page) == (True, False)
    assert "protein (% at 12% moisture)" in page


def test_a_much_larger_error_is_doubted_even_on_too_few_samples_to_prove_it(bench):
    bench.enter_new(4)
    off = nirmill.adjust(bench.model, bias={"protein": -1}, why="a slip")
    bench.adopt(off)
    job = bench.run("compare", steps={"compare": checking.compare}, model=off.id)
    [contest] = bench.record(job).comparison.contests
    assert (contest.verdict, contest.is_doubtful) == ("unclear", True)


def test_a_pasting_curve_takes_rvu_and_is_adjusted_and_retrained_in_cp(bench):
    def pasted(table, unit):
        shares = {"peak": 250, "trough": 120, "final": 300}
        return table.assign(**{name: table["protein"] * it / unit for name, it in shares.items()})

    model = nirmill.train(pasted(OLD, 1), pasting=True, folds=3, **QUICK)
    bench = Bench(bench.store, model)
    for sample in NEW["sample"][:13]:
        bench.scan(sample)
    lab = pasted(NEW[:13], 12)[["sample", "peak", "trough", "final"]]
    bench.enter(lab.to_csv(index=False), rvu="on")
    assert bench.values()[0].value == pytest.approx(250 * NEW["protein"][0])
    old = [bench.upload(pasted(OLD, 1).to_csv(index=False))]
    for job in (bench.run("adjust"), bench.run("train", scans=old, answers=QUICK)):
        record = bench.record(job)
        assert [it.target for it in record.comparison.contests] == model.targets
        assert {it.unit for it in record.facts.targets.values()} == {"cP"}
