"""Makes a new model by adjusting, training or a ring test, and keeps it for approval."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

import nirmill
from nirmill.api.inputs import read_parts
from nirmill.api.lab import with_lab
from nirmill.api.models import Model
from nirmill.jobs import checking, samples
from nirmill.jobs.samples import Sample
from nirmill.jobs.work import Work
from nirmill_agent.codes import fold
from nirmill_agent.hub.calibrations import first_model, questions
from nirmill_agent.hub.store.calibrations import models
from nirmill_agent.hub.store.calibrations.jobs import Outcome
from nirmill_agent.hub.store.calibrations.models import facts_of
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.model.checks import SAMPLES_TO_CHECK
from nirmill_agent.model.operations import SETTINGS, Targets, trained_with
from nirmill_drivers.audience import Audience, addressing, note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import join
from nirmill_drivers.keywords import given_for
from nirmill_drivers.problems import Problem
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.dataset import product_scans
from nirmill_training.data.targets import PASTING, fitted_names, targets_of
from nirmill_training.maintenance.evidence import new_samples
from nirmill_training.maintenance.first_samples import error_with_half
from nirmill_training.wording import listing

_HELD_BACK_ONE_IN = 3
_FEWEST_TO_COMPARE = 3
#: The kind of model that each field asks for.
_KINDS = {
    "targets": "regression",
    "pasting": "regression",
    "genuine": "authenticity",
    "label": "identity",
}
_RING_DAYS = 7
_MOST_RING_SCANS = 2000


def adjust(work: Work) -> Outcome:
    old, known = work.require_present(), samples.with_lab_values(work)
    work.stage("Adjusting")
    learnt = _to_learn(work, known)
    spectra, lab = samples.spectra_of(work, learnt), samples.lab_of(learnt, old)
    new = nirmill.adjust(old, spectra, lab=lab, **work.options(questions.ADJUSTMENT))
    _keep(work, new, "adjusted")
    return _judged(work, new, known)


def train(work: Work) -> Outcome:
    request, old = work.request, work.present
    work.stage("Reading the scans")
    parts = [_uploaded(work)] if request.scans else []
    known = samples.with_lab_values(work) if work.place.station else []
    said = work.options(questions.TARGETS, questions.CLASSES, questions.METHOD)
    if not (old or request.scans or said.keys() & _KINDS.keys()):
        said |= _as_reported(work)
    kind, learnt = _kind(said, old), []
    if kind == "regression" and known and "files_only" not in request.answers:
        parts.append(samples.spectra_of(work, learnt := _to_learn(work, known)))
    if not parts:
        raise InputError(
            "nothing_to_learn",
            "there is nothing to learn from; upload scans, or enter lab values first",
        )
    work.stage("Fitting and validating")
    options = _inherited(old, kind, said) | given_for(SETTINGS[kind], said)
    if kind == "regression":
        options |= _terms(old, said) | work.options(questions.SAME_BASIS)
        hints = work.options(questions.LAB_FILE)
        if hints.get("lab_by_row") and not request.scans:
            raise InputError(
                "stored_scans_unordered",
                "stored scans have no order to pair rows by; upload the scans too",
            )
        parts[0], lab = with_lab(parts[0], work.file(request.lab) if request.lab else None, hints)
        lab = replace(lab, kept=samples.lab_of(learnt).kept)
        new = nirmill.train(parts, lab=lab, **options)
    else:
        new = getattr(nirmill, f"train_{kind}")(parts, **options)
    if old and new.card["training"]["samples"] < old.card["training"]["samples"]:
        note(
            f"It has learnt from {new.card['training']['samples']} samples, and the present model "
            f"from {old.card['training']['samples']}. Upload the old calibration's scans too."
        )
    recipe = models.Recipe(request.scans, request.lab, request.answers)
    with_half = {} if old or request.scans else _with_half(work, learnt, new)
    _keep(work, new, "trained", recipe, with_half)
    return _judged(work, new, known)


def ring_test(work: Work) -> Outcome:
    """Compare a product's instruments on shared samples, and correct those that differ."""
    model, options = work.require_present(), work.options(questions.OF_JOB["ring"])
    beginnings, days = options.pop("ids", ["RING"]), options.pop("days", _RING_DAYS)
    work.stage("Reading the scans")
    places = work.place, *(it.place for it in work.request.peers)
    found = {place: _ring_samples(work, place, beginnings, days) for place in places}
    if absent := [it.station for it in places if not found[it] and it.site == work.place.site]:
        note(f"No such samples, from a named instrument, on: {listing(absent)}")
    if sum(map(bool, found.values())) < 2:
        raise InputError(
            "ring_not_scanned",
            "in the last {days} days, fewer than two stations have scanned samples whose ids begin "
            "with {ids}; scan them, or change {ids_option} or {days_option}",
            days=days,
            ids=listing(beginnings),
            ids_option=option("ids"),
            days_option=option("days"),
        )
    shared = [sample for own in found.values() for sample in own]
    spectra = samples.spectra_of(work, shared)
    day = max(spectra.columns["time"])[:10]
    work.stage("Comparing")
    spectra = replace(spectra, columns={**spectra.columns, "test": [day] * len(spectra)})
    test = nirmill.ring_test(model, spectra, **options)
    outcome = Outcome(
        f"Compared {len(test.advice)} instruments", header=test.header, rows=test.rows
    )
    if test.to_correct:
        _keep(work, corrected := test.corrected(), "ring tested")
        checking.review(work, corrected, samples.with_lab_values(work))
        outcome.message += f", and made model {corrected.id} for {listing(test.to_correct)}"
        outcome.model = corrected.id
    return outcome


def _as_reported(work: Work) -> dict[str, Any]:
    """Ask for each value of which the lab has given enough."""
    with work.store.reading() as view:
        names = first_model.trainable(view, work.place)
    if set(PASTING) <= set(names):
        return {"targets": [name for name in names if name not in PASTING], "pasting": True}
    return {"targets": names} if names else {}


def _with_half(work: Work, learnt: Sequence[Sample], model: Model) -> dict[str, float]:
    """By target, the error from half of the samples over that from all: would more help?"""
    ratios = {}
    for name in fitted_names(targets_of(model.card)):
        values = {it.key: it.values[name].value for it in learnt if name in it.values}
        if len(values) >= first_model.FEWEST_SAMPLES:
            keys, absorbance = samples.mean_spectra(work, [it for it in learnt if it.key in values])
            ratios[name] = error_with_half(absorbance, np.array([values[key] for key in keys]))
    return ratios


def _uploaded(work: Work) -> Spectra:
    options = work.options(questions.SCAN_FILES)
    scans = join(read_parts(list(map(work.file, work.request.scans)), options))
    return product_scans(scans, options["product"]) if "product" in options else scans


def _inherited(old: Model | None, kind: str, said: Mapping[str, Any]) -> dict[str, Any]:
    """Return the old model's settings. If the targets change, leave out those that name any."""
    if old is None or old.card["kind"] != kind:
        return {}
    dropped = ("limits", "tolerance", "focus") if said.keys() & {"targets", "pasting"} else ()
    return {name: it for name, it in trained_with(old.card).items() if name not in dropped}


def _kind(said: dict[str, Any], old: Model | None) -> str:
    kinds = {kind for name, kind in _KINDS.items() if name in said}
    if len(kinds) > 1 or not (kinds or old):
        names = Problem.joined(", ", map(option, ("targets", "genuine")))
        raise InputError(
            "task_not_chosen",
            "fill in one of {names} and {label_option}",
            names=names,
            label_option=option("label"),
        )
    return kinds.pop() if kinds or old is None else old.card["kind"]


def _terms(old: Model | None, said: dict[str, Any]) -> dict[str, Any]:
    """What the form leaves open stays as in the old model, since limits depend on it."""
    targets, said = targets_of(old.card) if old else [], given_for(Targets, said)
    if not ("targets" in said or "pasting" in said):
        pasting = any(target.difference for target in targets)
        names = [it.name for it in targets if not it.difference]
        said = said | {"targets": names, "pasting": pasting}
    wanted = [it.strip() for text in said.get("targets", ()) for it in (text, *text.split(","))]
    wanted += PASTING if said.get("pasting") else ()
    same = [target for target in targets if target.name in wanted]
    units = {it.name: it.unit for it in same if it.unit}
    bases = {it.name: it.moisture_basis for it in same if it.moisture_basis is not None}
    return {"unit": units or None, "moisture_basis": bases or None} | said


def _to_learn(work: Work, known: Sequence[Sample]) -> list[Sample]:
    """Hold back a third of the new samples to compare on, but leave enough to check a harvest."""
    model = work.present
    if model is None or not model.targets or "use_all" in work.request.answers:
        return list(known)
    unseen = [sample for sample in _unseen(work, model, known) if not sample.is_in_doubt]
    left = Counter((sample.harvest, target) for sample in unseen for target in sample.values)
    held: list[Sample] = []
    # An order that has nothing to do with the values, and is the same at every attempt.
    for sample in sorted(unseen, key=lambda it: hashlib.sha256(it.id.encode()).digest()):
        counts = [(sample.harvest, target) for target in sample.values]
        is_spare = all(left[count] > SAMPLES_TO_CHECK for count in counts)
        if is_spare and len(held) < len(unseen) // _HELD_BACK_ONE_IN:
            held.append(sample)
            left.subtract(counts)
    if len(held) < _FEWEST_TO_COMPARE:
        return list(known)
    note(f"Held back {len(held)} samples to compare on: {listing([it.id for it in held])}")
    return [sample for sample in known if sample not in held]


def _unseen(work: Work, model: Model, known: Sequence[Sample]) -> list[Sample]:
    # The adjustment or training that follows reports the same errors and notes.
    with suppress(InputError), addressing(Audience()):
        lab = replace(samples.lab_of(known, model), needs_all=False)
        lots = set(
            new_samples(samples.spectra_of(work, known), lab, model.runtime).scans.columns["lot"]
        )
        return [sample for sample in known if sample.key in lots]
    return []


def _keep(
    work: Work,
    made: Model,
    origin: models.Origin,
    recipe: models.Recipe | None = None,
    with_half: Mapping[str, float] | None = None,
) -> None:
    """A model that was not trained keeps the recipe of the one that it was made from."""
    if made.id == work.request.active:
        raise InputError(
            "nothing_new", "the result is the present model; it has learnt all of this already"
        )
    work.stage("Writing the report")
    with work.store.reading() as view:
        parent = models.load(view, work.place, work.request.active)
    made.runtime.name = f"model {made.id}"
    facts = facts_of(work.store, made.content, made.runtime.card, origin, work.job.started_by)
    facts.parent, facts.job = work.request.active, work.job.id
    facts.recipe = recipe or (parent.facts.recipe if parent else None)
    facts.report, facts.with_half = work.keep_report(made.report), dict(with_half or {})
    work.writes.append(lambda connection: models.add(connection, work.place, made.id, facts))
    work.audit(f"{origin} model", made.id)


def _judged(work: Work, made: Model, known: Sequence[Sample]) -> Outcome:
    checking.judge(work, work.present, made, known)
    return Outcome(f"Made model {made.id}", model=made.id, header=made.header, rows=made.rows)


def _ring_samples(work: Work, place: Place, beginnings: list[str], days: int) -> list[Sample]:
    """Return each id's last lot, since an earlier one may be from before a repair."""
    newest = {
        fold(sample.id): sample
        for beginning in filter(fold, beginnings)
        for sample in samples.recent(work, [place], days, _MOST_RING_SCANS, beginning)
        if fold(sample.id).startswith(fold(beginning)) and sample.instrument
    }
    return list(newest.values())
