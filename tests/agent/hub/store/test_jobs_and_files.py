"""The queue of jobs and the files that jobs and models keep, on SQLite and on PostgreSQL."""

import random
import time

import pytest

from nirmill_agent.hub.store.calibrations import files, jobs, models
from nirmill_agent.hub.store.calibrations.jobs import Outcome, Request, Upload
from nirmill_agent.hub.store.calibrations.models import facts_of
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.database import View
from nirmill_agent.model import Model
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.records.sealed import DamagedRecordError
from nirmill_drivers.errors import InputError
from tests.support.station import toy_model

PLACE = Place("north-mill", "intake-1", "wheat", "protein")
SEQUENCE_KINDS = ("push", "rollback", "train", "define")
NEVER_QUEUED = {("queued", "rollback"), ("queued", "train")}
FINAL_STATES = {"done", "cancelled", "interrupted"}


@pytest.mark.parametrize("product", ["wheat", "a/b ~c%2F", "黑米", ".."])
def test_any_product_has_an_address(product):
    place = PLACE._replace(product=product)
    assert "/" not in place.key
    assert Place.parse(place.site, place.key) == place


def test_a_lost_job_cannot_come_back_and_blocks_no_other(store, monkeypatch):
    with store.writing() as connection:
        lost = jobs.add(connection, PLACE, "push", Request(), "ann")
        assert jobs.add(connection, PLACE, "rollback", Request(), "ann") is None
    later = time.time() + jobs.LOST_S
    monkeypatch.setattr(jobs.time, "time", lambda: later)
    with store.writing() as connection:
        jobs.touch(connection, [lost])
        assert not jobs.finish(connection, lost, "done", Outcome())
        assert jobs.add(connection, PLACE, "rollback", Request(), "ann")
    with store.reading() as view:
        assert [job.state for job in jobs.newest(view, PLACE, 5)] == ["waiting", "interrupted"]


@pytest.mark.parametrize("seed", range(3))
def test_jobs_keep_their_promises_in_any_order_of_events(store, monkeypatch, seed):
    """Two processes ask for, take, finish, cancel and lose jobs at two stations."""
    chance, now = random.Random(seed), time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    places = [PLACE, PLACE._replace(slot="ash"), PLACE._replace(station="intake-2")]
    processes, ended, offered = [set(), set()], {}, []

    def every(connection):
        view = View(connection)
        found = (jobs.newest(view, at, 999, kind=kind) for at in places for kind in SEQUENCE_KINDS)
        return {job.id: job for some in found for job in some}

    def work_of(job):
        return job.place, "switch" if job.kind in jobs.SWITCHES else job.kind

    with store.writing() as connection:
        before = {}
        for _ in range(150):
            own, place = chance.choice(processes), chance.choice(places)
            live = [job for job in before.values() if job.is_live]
            match chance.choice(["ask", "queue", "look", "take", "take", "end", "end", "restart"]):
                case "ask":
                    kind = chance.choice(["push", "rollback", "train"])
                    work = place, "train" if kind == "train" else "switch"
                    new = jobs.add(connection, place, kind, Request(), "ann")
                    assert (new is None) == (work in map(work_of, live))
                    own.update([new] if new else [])
                case "queue":
                    kind = chance.choice(["push", "define"])
                    jobs.queue(connection, place, kind, Request(why=str(len(before))), "ann")
                case "look":
                    offered = jobs.due(View(connection))
                    busy = {job.place[:2] for job in live if job.kind != "train"}
                    waiting = [it for _, it in sorted(before.items()) if it.state == "queued"]
                    oldest = {job.place[:2]: job.id for job in reversed(waiting)}
                    assert {job.id for job in offered} == {
                        job_id for station, job_id in oldest.items() if station not in busy
                    }
                case "take" if offered:
                    # What a process saw at its last look may be out of date by now.
                    job = before[chance.choice(offered).id]
                    is_free = job.kind == "define" or work_of(job) not in map(work_of, live)
                    is_taken = jobs.take(connection, job)
                    assert is_taken == (job.state == "queued" and is_free)
                    own.update([job.id] * is_taken)
                case "end" if before:
                    job = chance.choice(live or list(before.values()))
                    state = chance.choice(["done", "failed", "cancelled", "queued"])
                    state = "failed" if (state, job.kind) in NEVER_QUEUED else state
                    assert bool(jobs.advance(connection, job.id, "Working")) == job.is_live
                    assert jobs.finish(connection, job.id, state, Outcome()) == job.is_live
                    assert not jobs.finish(connection, job.id, "done", Outcome())
                    for process in processes:
                        process.discard(job.id)
                case "restart":
                    own.clear()
                    jobs.touch(connection, set().union(*processes))
                    for _ in range(2):
                        now += jobs.LOST_S * 0.6
                        jobs.touch(connection, set().union(*processes))
            before = every(connection)
            assert {job.id for job in before.values() if job.is_live} == set().union(*processes)
            switching = [
                it.place for it in before.values() if it.is_live and it.kind in jobs.SWITCHES
            ]
            assert len(switching) == len(set(switching))
            assert {job_id: before[job_id].state for job_id in ended} == ended
            ended = {it.id: it.state for it in before.values() if it.state in FINAL_STATES}
    assert set(ended.values()) == FINAL_STATES


def test_a_file_comes_back_whole_or_not_at_all(store):
    content = bytes(range(251)) * 10_000
    digest = files.keep(store, content)
    with store.reading() as view:
        assert files.load(view, digest) == content
    with store.writing() as connection:
        connection.execute(files.file_pieces.delete().filter_by(piece=1))
    with store.reading() as view, pytest.raises(DamagedRecordError):
        files.load(view, digest)


def test_only_files_that_a_model_or_a_retry_needs_are_kept(store, monkeypatch):
    def upload(text):
        return Upload("lab.csv", files.keep(store, text.encode()))

    began = time.time()
    uploads = {name: upload(name) for name in ("failed", "cancelled", "done", "trained on")}
    facts = facts_of(store, b"a model", Model(toy_model()).card, "trained", "ann")
    facts.recipe = models.Recipe([uploads["trained on"]], None, {})
    review = models.Review(timestamp(), report=files.keep(store, b"a review"))
    plots = Outcome(report=files.keep(store, b"plots"))
    with store.writing() as connection:
        job_id = jobs.add(connection, PLACE, "explore", Request(), "ann")
        jobs.finish(connection, job_id, "done", plots)
        models.add(connection, PLACE, "trained", facts)
        models.note(connection, PLACE, "trained", review)
        for state in ("failed", "cancelled", "done"):
            job_id = jobs.add(connection, PLACE, "train", Request(scans=[uploads[state]]), "ann")
            jobs.finish(connection, job_id, state, Outcome())
    digests = {name: it.digest for name, it in uploads.items()}
    digests |= {"model": facts.digest, "review": review.report, "plots": plots.report}
    digests["no job yet"] = upload("no job yet").digest

    def kept_after(days):
        monkeypatch.setattr(time, "time", lambda: began + days * 86400)
        files.sweep(store)
        with store.reading() as view:
            held = {piece.digest for piece in view.connection.execute(files.file_pieces.select())}
        return {name for name, digest in digests.items() if digest in held}

    lineage = {"trained on", "model", "review"}
    assert kept_after(0.1) == digests.keys()
    assert kept_after(29) == lineage | {"failed", "cancelled", "plots"}
    assert kept_after(31) == lineage
    with store.reading() as view, pytest.raises(InputError, match="kept for 30 days"):
        files.load(view, digests["failed"])
