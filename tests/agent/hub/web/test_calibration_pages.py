"""The calibration pages of a real hub, on each database, as programs reach them."""

import html
import io
import re
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import psutil
import pytest

import nirmill
from nirmill_agent.hub.accounts.directory import COMMAND_LINE, Directory
from nirmill_agent.hub.store.calibrations.jobs import LOST_S
from nirmill_agent.hub.store.database import Location, Store
from nirmill_agent.model.runtime import model_id
from tests.support import postgresql as server
from tests.support.calibration import HOME, QUICK, mill, outcome, run, simulated_wheat, start
from tests.support.hub import Hub
from tests.support.pages import Visitor, text_of
from tests.support.station import toy_model
from tests.support.tools import wait_until

OLD, NEW = simulated_wheat(1, 50, 2025), simulated_wheat(2, 18, 2026, lab_offset=0.9)
FIRST = "/calibrations/north-mill/~rye~"


@pytest.fixture(scope="module")
def at(tmp_path_factory, postgresql):
    with on_postgresql(tmp_path_factory, postgresql) as running:
        yield running


@pytest.fixture(scope="module")
def closed_mill(tmp_path_factory, postgresql):
    """One without lab values, whose visitor has a manager's token."""
    with on_postgresql(tmp_path_factory, postgresql) as running:
        with Store(Location.of(running.hub.source)) as store:
            token = Directory(store, COMMAND_LINE).add_token("manager", "manager", ())
        running.visitor.headers["Authorization"] = f"Bearer {token}"
        yield running


@contextmanager
def on_postgresql(tmp_path_factory, postgresql):
    """The browser's loop runs on SQLite."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict("os.environ", NIRMILL_DATABASE_PASSWORD=server.PASSWORD))
        database = ("--database", postgresql.new_database())
        running = stack.enter_context(mill(tmp_path_factory.mktemp("mill"), OLD, NEW, *database))
        running.visitor, running.database = stack.enter_context(Visitor(running.hub)), database
        yield running


@pytest.fixture(scope="module")
def keyless(at, tmp_path_factory):
    """A second process of pages on the same database."""
    folder = tmp_path_factory.mktemp("pages") / "hub"
    with Hub(folder, at.broker.url, "--no-collect", *at.database).launch().serving() as hub:
        yield hub


def csv(table):
    return table.to_csv(index=False).encode()


def kept(visitor):
    text = visitor.get(f"{HOME}/lab-values.csv").raise_for_status().content
    return pd.read_csv(io.BytesIO(text), dtype={"sample": str})


def made(text):
    found = re.search(r"Made model (\w+)", text)
    assert found, text
    return found[1]


def job_process(hub, job):
    """Other jobs, such as a check after a push, may be running beside this one."""
    folder = f"nirmill-job-{job.rpartition('/')[2]}-"

    def find():
        for each in psutil.Process(hub.process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if folder in " ".join(each.cmdline()) and each.nice():
                    return each
        return None

    return wait_until(find, "the job's process")


def test_a_question_is_a_field_and_the_answer_needs_no_second_upload(at):
    lab = pd.DataFrame({"Probe": NEW["sample"], "Eiweiß (g/kg)": 10 * NEW["protein"]})
    sheet = lab.to_csv(index=False, sep=";", decimal=",").encode("cp1252")
    job = start(at.visitor, f"{HOME}/lab/upload", {"lab": ("Labor März.csv", sheet)})
    said = outcome(at.visitor, job)
    assert "Labor März.csv" in said
    assert "“Lab's headers”: protein=HEADER" in said
    assert "--" not in said
    assert 'name="lab_column"' in at.visitor.get(job).text.partition("Other options")[0]
    assert kept(at.visitor).empty

    said = run(at.visitor, f"{job}/again", lab_column="protein=Eiweiß")
    assert "18 of 18 samples match" in said
    assert re.search(r"Protein: Adjust NIR reads 0\.\d+ low", said)
    values = kept(at.visitor).set_index("sample")
    assert values["value"].to_dict() == pytest.approx(at.lab)
    assert set(values["source"] + values["unit"]) == {"Labor März.csv%"}
    assert values[["entered", "entered_by"]].notna().all(axis=None)

    fields = {"sample": "02000", "date": "", "value:protein": "12,25"}
    assert "1 of 1 samples match" in run(at.visitor, f"{HOME}/lab/typed", **fields)
    ambiguous = fields | {"value:protein": "1,250"}
    assert "write 1,250 as a number" in at.visitor.submit(f"{HOME}/lab/typed", **ambiguous)
    both = kept(at.visitor).query("sample == '02000'")
    assert both["value"].iloc[0] == 12.25
    assert both["withdrawn"].notna().tolist() == [False, True]


def test_retraining_holds_samples_back_and_a_hub_without_a_key_gives_the_command(
    at, keyless, command
):
    lab = {"lab": ("lab.csv", csv(NEW[["sample", "protein"]]))}
    run(at.visitor, f"{HOME}/lab/upload", lab)
    said = run(at.visitor, f"{HOME}/train", {"scans": ("<b>old.csv", csv(OLD))}, **QUICK)
    held = re.search(r"Held back 6 samples to compare on: ([\d, ]+)", said)[1].strip().split(", ")
    new, page = made(said), f"{HOME}/models/{made(said)}"
    assert "on 62 samples Has checks for 2025, 2026" in at.visitor.read(page)
    assert "<b>old" not in at.visitor.get(page).text
    report = at.visitor.get(f"{page}/reports/training")
    assert report.headers["content-security-policy"].startswith("sandbox; default-src 'none'")
    assert "Approve the model first" in at.visitor.submit(f"{page}/push?active={at.model.id}")

    with Visitor(keyless) as visitor:
        visitor.submit(f"{page}/approve", even_so="on")
        assert "no key" in visitor.submit(f"{page}/push?active={at.model.id}")
        words = re.search(r"nirmill (push .*?--mqtt \S+)", visitor.read(page))[1].split()
        (file := at.station.folder / words[1]).write_bytes(visitor.get(f"{page}/file").content)
    assert model_id(file.read_bytes()) == new
    unseen = NEW[NEW["sample"].isin(held)]
    [old_row, new_row] = nirmill.validate(at.model, unseen, against=file).table.itertuples()
    assert f"{old_row.rmsep:.3g} → {new_row.rmsep:.3g}" in at.visitor.read(page)

    command("push", file, *words[2:], "--key", at.key, "--yes")
    wait_until(lambda: f"Roll back to {at.model.id}" in at.visitor.read(HOME), "the new model")
    assert "has changed" in at.visitor.submit(f"{HOME}/rollback?active={at.model.id}")
    assert "is active" in run(at.visitor, f"{HOME}/rollback?active={new}")
    wait_until(lambda: "Roll back to" not in at.visitor.read(HOME), "the old model")
    assert f"from model {new} to {at.model.id}" in at.visitor.read("/audit")


def test_a_rejected_model_waits_no_longer_and_cannot_be_pushed(at):
    run(at.visitor, f"{HOME}/lab/upload", {"lab": ("lab.csv", csv(NEW[["sample", "protein"]]))})
    new = made(run(at.visitor, f"{HOME}/start/adjust"))
    page, waiting = f"{HOME}/models/{new}", f"Model {new} is waiting"
    assert waiting in at.visitor.read(HOME)
    assert not re.search("Protein: (Keep|Adjust|Recalibrate|More samples)", at.visitor.read(page))
    at.visitor.submit(f"{page}/approve", even_so="on")
    assert "Rejected by" in at.visitor.submit(f"{page}/reject")
    assert waiting not in at.visitor.read(HOME)
    assert "Approve the model first" in at.visitor.submit(f"{page}/push?active={at.model.id}")
    assert "roll back first" in at.visitor.submit(f"{HOME}/models/{at.model.id}/reject")


def test_a_first_model_needs_no_station(at):
    begun = at.visitor.post("/calibrations", data={"site": "north-mill", "product": "rye"})
    assert begun.headers["location"] == f"{FIRST}/train"
    files = {"scans": ("rye.csv", csv(OLD))}
    said = run(at.visitor, f"{FIRST}/train", files, targets="protein", **QUICK)
    page = f"{FIRST}/models/{made(said)}"
    assert "Download the file" in at.visitor.submit(f"{page}/approve")
    assert "rye at north-mill" in at.visitor.read("/calibrations")


def test_each_target_keeps_its_warning_and_classes_are_told_in_words(at):
    def page_of(table, **fields):
        said = run(at.visitor, f"{FIRST}/train", {"scans": ("rye.csv", csv(table))}, **fields)
        return f"{FIRST}/models/{made(said)}"

    both = page_of(OLD.assign(ash=OLD["protein"] / 8), targets="protein, ash", **QUICK)
    assert at.visitor.read(both).count("No check covers today's scans") == 2
    genuine = page_of(OLD.assign(brand="A"), genuine="brand=A", preprocess="snv")
    assert re.search(
        r"Genuine samples called genuine \d+% \d+% to \d+% 50", at.visitor.read(genuine)
    )
    report = html.unescape(at.visitor.get(f"{genuine}/reports/training").text)
    assert ("“Rows that are genuine”" in report, "--genuine" in report) == (True, False)


def test_a_model_that_was_not_compared_or_gives_less_needs_agreement(at):
    content = toy_model("ash")
    page = f"{HOME}/models/{model_id(content)}"
    at.visitor.submit(f"{HOME}/models", {"model": ("ash.onnx", content)})
    assert "Not done. It has not been compared" in at.visitor.submit(f"{page}/approve")
    assert "Approved" in at.visitor.submit(f"{page}/approve", even_so="on")
    said = run(at.visitor, f"{page}/push?active={at.model.id}")
    assert "Needs agreement" in said
    assert "no longer give protein" in said


def test_another_process_cancels_a_job_and_its_twin_is_refused(at, keyless):
    files = {"scans": ("old.csv", csv(OLD))}
    job = start(at.visitor, f"{FIRST}/train", files, targets="protein")
    process = job_process(at.hub, job)
    assert process.nice() == 19
    process.suspend()
    with Visitor(keyless) as visitor:
        assert "under way already" in visitor.submit(f"{FIRST}/train", files, targets="protein")
        before = at.hub.count()
        at.station.scan()
        at.hub.wait_for(before + 1)
        assert "Cancelled by" in visitor.submit(f"{job}/cancel")
    assert psutil.wait_procs([process], 60)[1] == []


def test_a_job_whose_process_is_killed_says_so(at):
    job = start(at.visitor, f"{HOME}/start/adjust")
    job_process(at.hub, job).kill()
    assert "its process was killed" in outcome(at.visitor, job)


def test_a_job_ends_with_its_hub_and_shows_as_interrupted(at, tmp_path):
    with Hub(tmp_path / "hub", at.broker.url, "--no-collect", *at.database) as doomed:
        with Visitor(doomed.launch().serving()) as visitor:
            # A quicker job could be done before the hub has gone.
            files = {"scans": ("old.csv", csv(OLD))}
            job = start(visitor, f"{FIRST}/train", files, targets="protein")
        process = job_process(doomed, job)
        folder = Path(process.cmdline()[-1])
        doomed.process.kill()
        wait_until(lambda: not process.is_running() or process.status() == "zombie", "its end")
    assert not folder.exists()
    assert "Running" in at.visitor.read(job)
    with Store(Location.of(at.hub.source)) as store, store.writing() as connection:
        connection.exec_driver_sql(f"UPDATE jobs SET touched = touched - {LOST_S}")
    said = outcome(at.visitor, job)
    assert "Interrupted" in said
    assert "Nothing was changed" in said


@pytest.mark.parametrize(
    ("path", "files", "fields", "complaint"),
    [
        ("lab/upload", {"lab": ("big.csv", bytes(21 << 20))}, {}, "the limit is 20 MiB"),
        ("lab/upload", {"lab": ("lab.csv", b"")}, {}, "the file is empty"),
        ("models", {"model": ("scans.csv", b"a,b")}, {}, "not a model file"),
        ("start/select", None, {"count": "many"}, "takes a whole number"),
        ("lab/999/withdraw", None, {}, "not in use"),
    ],
    ids=["large", "empty", "no model", "no number", "no value"],
)
def test_bad_input_is_refused_at_once(at, path, files, fields, complaint):
    said = text_of(
        at.visitor.post(f"{HOME}/{path}", data=fields, files=files, follow_redirects=True)
    )
    assert "Not done" in said
    assert complaint in said


def test_without_the_training_extra_the_page_says_what_to_install(at, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['sklearn'] = None")
    options = ("--no-collect", *at.database)
    bare = Hub(tmp_path / "hub", at.broker.url, *options, environment={"PYTHONPATH": str(tmp_path)})
    with bare, Visitor(bare.launch().serving()) as visitor:
        assert 'pip install ".[training]"' in visitor.read(HOME)
        assert "Choose samples" not in visitor.read(HOME)
        assert "Not done. Lab values, checks" in visitor.submit(f"{HOME}/start/adjust")


def test_roles_and_sites_hold(closed_mill, command):
    at = closed_mill

    def token(name, *options):
        text = command("token", name, *options, *at.database).stdout.strip()
        return Visitor(at.hub, headers={"Authorization": f"Bearer {text}"})

    job = start(at.visitor, f"{HOME}/start/fetch")
    outcome(at.visitor, job)
    model = f"{HOME}/models/{at.model.id}"
    pages = [HOME, f"{HOME}/lab", job, model, f"{HOME}/lab-values.csv", f"{HOME}/samples.xlsx"]
    pages.append(f"{HOME}/ring")
    forms = [f"{HOME}/{it}" for it in ("start/adjust", "train", "models", "rollback", "lab/typed")]
    forms += [
        f"{model}/approve",
        f"{model}/reject",
        f"{model}/push",
        f"{model}/push-all",
        f"{HOME}/start/ring",
        f"{job}/cancel",
        f"{job}/again",
    ]
    with token("op", "--role", "operator") as operator:
        assert {operator.get(page).status_code for page in pages} == {200}
        assert "<form" not in operator.get(HOME).text.partition("<main>")[2]
        assert {operator.post(form).status_code for form in forms} == {403}
        assert operator.get(f"{model}/file").status_code == 403
    with token("south", "--role", "manager", "--site", "south-mill") as stranger:
        assert "grain" not in stranger.read("/calibrations")
        assert {stranger.get(page).status_code for page in pages} == {404}
        assert {stranger.post(form).status_code for form in forms} == {404}
        assert stranger.get(job.replace("north", "south")).status_code == 404


def test_a_sheet_serves_every_model_of_the_product(tmp_path):
    old, new = (it.assign(ash=it["protein"] / 8) for it in (OLD, NEW[:6]))
    with mill(tmp_path, old, new.drop(columns="ash")) as at, Visitor(at.hub) as visitor:
        nirmill.train(old, "ash", unit="%", folds=3, **QUICK).save(at.station.folder / "ash.onnx")
        products = {"grain": {"models": ["protein.onnx", "ash.onnx"], "harvest": 2026}}
        at.station.stop().configure(products=products).start()
        other = HOME.replace("~protein", "~ash")
        wait_until(lambda: "Choose samples" in visitor.read(other), "the second model")
        upload = f"{HOME}/lab/upload"
        said = run(visitor, upload, {"lab": ("a.csv", csv(new[["sample", "protein", "ash"]][:4]))})
        assert "4 of protein" in said
        assert "4 of ash" in said
        run(visitor, upload, {"lab": ("b.csv", csv(new[["sample", "protein"]][4:]))})
        assert "Send 2 samples" in run(visitor, f"{other}/start/select")
        assert len(visitor.get(f"{other}/samples.csv").text.splitlines()) == 3
        assert "4 samples: error" in run(visitor, f"{other}/start/check")


def test_each_list_has_its_own_sheet(closed_mill):
    visitor = closed_mill.visitor
    lists = []
    for count in (3, 5):
        lists.append(start(visitor, f"{HOME}/start/select", count=count, random=0))
        outcome(visitor, lists[-1])
    for job, size in zip(lists, (3, 5), strict=True):
        link = re.search(r'href="([^"]+)">Sheet for the lab', visitor.get(job).text)[1]
        sheet = pd.read_csv(io.BytesIO(visitor.get(link.replace("xlsx", "csv")).content))
        assert (len(sheet), list(sheet.columns)) == (size, ["sample", "date", "protein", "lot"])
