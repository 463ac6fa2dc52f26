"""Makes a new model, by adjusting or by training, and keeps it for approval."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import nirmill
from nirmill.api.models import Model
from nirmill.jobs import checking, samples
from nirmill.jobs.samples import Sample
from nirmill.jobs.work import Work
from nirmill_agent.hub.calibrations import questions
from nirmill_agent.hub.calibrations.keeping import facts_of
from nirmill_agent.hub.store.calibrations import models
from nirmill_agent.hub.store.calibrations.jobs import Outcome
from nirmill_agent.model.harvest import SAMPLES_TO_CHECK, harvest_column
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.dataset import product_scans
from nirmill_training.data.targets import PASTING, targets_of
from nirmill_training.wording import listing

_HELD_BACK_ONE_IN = 3
_FEWEST_TO_COMPARE = 3
_READING = [name for name in questions.SCAN_FILES if name != "product"]


def adjust(work: Work) -> Outcome:
    old, known = work.require_present(), samples.with_lab_values(work)
    work.stage("Adjusting")
    table = samples.table_of(work, _to_learn(work, samples.on_terms_of(old, known)))
    new = nirmill.adjust(old, table, **work.options(questions.ADJUSTMENT))
    with work.store.reading() as view:
        parent = models.load(view, work.place, old.id)
    return _keep(work, new, "adjusted", parent.facts.recipe if parent else None, known)


def train(work: Work) -> Outcome:
    request, old = work.request, work.present
    work.stage("Reading the scans")
    parts = [_uploaded(work)] if request.scans else []
    known = samples.with_lab_values(work) if work.place.station else []
    said = work.options(questions.TARGETS, questions.CLASSES)
    kind = _kind(said, old)
    if kind == "regression" and known and "files_only" not in request.answers:
        column = harvest_column(parts[0].columns) if parts else None
        parts.append(samples.table_of(work, _to_learn(work, known), column or "harvest"))
    if not parts:
        raise InputError("there is nothing to learn from; upload scans, or enter lab values first")
    work.stage("Fitting and validating")
    method = work.options(questions.METHOD)
    if kind == "regression":
        lab = work.file(request.lab) if request.lab else None
        options = work.options(questions.LAB_FILE, questions.SAME_BASIS)
        new = nirmill.train(parts, lab=lab, **(_terms(old, said) | method | options))
    else:
        # Results and limits go by the name of the old model's answer.
        is_successor = old is not None and old.card["kind"] == kind
        method |= {"name": old.runtime.outputs[0]} if old and is_successor else {}
        if kind == "identity":
            label = said.get("label") or (old.card["identity"]["label"] if old else "")
            new = nirmill.train_identity(parts, label, **method)
        else:
            new = nirmill.train_authenticity(parts, genuine=said.get("genuine"), **method)
    if old and new.card["training"]["samples"] < old.card["training"]["samples"]:
        note(
            f"It has learnt from {new.card['training']['samples']} samples, and the present model "
            f"from {old.card['training']['samples']}. Upload the old calibration's scans too."
        )
    recipe = models.Recipe(request.scans, request.lab, request.answers)
    return _keep(work, new, "trained", recipe, known)


def _uploaded(work: Work) -> Spectra:
    scans = nirmill.read(list(map(work.file, work.request.scans)), **work.options(_READING))
    if "product" in work.request.answers:
        return product_scans(scans, work.request.answers["product"])
    return scans


def _kind(said: dict[str, Any], old: Model | None) -> str:
    fields = {"targets": "regression", "pasting": "regression"}
    fields |= {"genuine": "authenticity", "label": "identity"}
    kinds = {kind for name, kind in fields.items() if name in said}
    if len(kinds) > 1 or not (kinds or old):
        names = ", ".join(map(option, ("targets", "genuine")))
        raise InputError(f"fill in one of {names} and {option('label')}")
    return kinds.pop() if kinds or old is None else old.card["kind"]


def _terms(old: Model | None, said: dict[str, Any]) -> dict[str, Any]:
    """What the form leaves open stays as in the old model, since limits depend on it."""
    targets = targets_of(old.card) if old else []
    if not ("targets" in said or "pasting" in said):
        pasting = any(target.difference for target in targets)
        names = [it.name for it in targets if not it.difference]
        said = said | {"targets": names, "pasting": pasting}
    wanted = {*said.get("targets", ()), *(PASTING if said.get("pasting") else ())}
    same = [target for target in targets if target.name in wanted]
    units = {it.name: it.unit for it in same if it.unit}
    bases = {it.name: it.moisture_basis for it in same if it.moisture_basis is not None}
    return {"unit": units or None, "moisture_basis": bases or None} | said


def _to_learn(work: Work, known: Sequence[Sample]) -> list[Sample]:
    """Hold back a third of the new samples to compare on, but leave enough to check a harvest."""
    if work.present is None or "use_all" in work.request.answers:
        return list(known)
    left = Counter((sample.harvest, target) for sample in known for target in sample.values)
    unseen = checking.unseen_by(work, work.present, known)
    held: list[Sample] = []
    # An order that has nothing to do with the values, and is the same at every attempt.
    for sample in sorted(unseen, key=lambda it: hashlib.sha256(it.label.encode()).digest()):
        counts = [(sample.harvest, target) for target in sample.values]
        is_spare = all(left[count] > SAMPLES_TO_CHECK for count in counts)
        if is_spare and len(held) < len(unseen) // _HELD_BACK_ONE_IN:
            held.append(sample)
            left.subtract(counts)
    if len(held) < _FEWEST_TO_COMPARE:
        return list(known)
    note(f"Held back {len(held)} samples to compare on: {listing([it.label for it in held])}")
    return [sample for sample in known if sample not in held]


def _keep(
    work: Work,
    made: Model,
    origin: models.Origin,
    recipe: models.Recipe | None,
    known: Sequence[Sample],
) -> Outcome:
    if made.id == work.request.active:
        raise InputError("the result is the present model; it has learnt all of this already")
    work.stage("Writing the report")
    made.runtime.name = f"model {made.id}"
    facts = facts_of(work.store, made.content, made.runtime, origin, work.job.started_by)
    facts.parent, facts.job, facts.recipe = work.request.active, work.job.id, recipe
    facts.report = work.keep_report(made.report)
    work.writes.append(lambda connection: models.add(connection, work.place, made.id, facts))
    work.audit(f"{origin} model", made.id)
    checking.judge(work, work.present, made, known)
    return Outcome(f"Made model {made.id}", model=made.id, header=made.header, rows=made.rows)
