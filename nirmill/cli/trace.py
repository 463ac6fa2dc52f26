"""``nirmill trace``, and a sample's record in plain words."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from nirmill.cli.output import aligned
from nirmill.cli.stores import Source, folder_of, open_records
from nirmill_agent.model import Model
from nirmill_agent.protocol.results import Findings, Lot, Measurement
from nirmill_agent.protocol.wire import encode
from nirmill_agent.records.trace import Agreement, Trace, Tracer, brief, recompute_lots
from nirmill_agent.results.limits import decision_of
from nirmill_agent.results.wording import bounds_text, settlement_text
from nirmill_drivers.errors import InputError, NirmillError

_Facts = Iterator[tuple[str, str]]
_SCANS_LISTED = 12


def trace(
    source: Source,
    sample: Annotated[str, typer.Argument(metavar="SAMPLE", help="A present or former id.")],
    model: Annotated[
        list[Path] | None, typer.Option(help="A model file to recompute with; a hub keeps none.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print everything, with scans and reference counts.")
    ] = False,
) -> None:
    """Show all that is recorded about a sample, and recompute its values from the stored scans.

    Exits with an error if a recomputed value differs from the recorded one.
    """
    models = list(map(Model.load, model or []))
    with open_records(source) as records:
        traces = Tracer(records, folder_of(source), models).trace(sample)
    if not traces:
        raise InputError(
            "sample_not_found",
            "no result there has the sample id {sample!r}; see nirmill export",
            sample=sample,
        )
    agreements = recompute_lots(traces)
    print(encode(traces).decode() if as_json else _text(traces, agreements))
    if any(again["outcome"] == "differs" for each in traces for again in each["recomputed"]):
        raise NirmillError(
            "value_not_reproduced", "a recorded value does not follow from its scan and model"
        )
    if "differs" in agreements.values():
        raise NirmillError(
            "lot_not_reproduced", "a lot's recorded value does not follow from its scans"
        )


def _text(traces: Sequence[Trace], agreements: Mapping[tuple[str, int], Agreement]) -> str:
    """Return a paragraph for each result, and then one for each revision of their lots."""
    lots = {(lot["id"], lot["revision"]): lot for trace in traces for lot in trace["lots"]}
    paragraphs = [*map(_result_facts, traces)] + [
        _lot_facts(
            lots[name, revision],
            max(n for other, n in lots if other == name),
            agreements[name, revision],
        )
        for name, revision in sorted(lots, key=lambda key: (lots[key]["opened"], key))
    ]
    return "\n\n".join("\n".join(aligned(facts)) for facts in paragraphs)


def _result_facts(trace: Trace) -> _Facts:
    result, spectrum, reference = trace["result"], trace["spectrum"], trace["reference"]
    yield "sample", f"{trace['sample']}{' (SIMULATED)' if result['simulated'] else ''}"
    yield "result", "{site}/{station}, journal {journal}, seq {seq}".format_map(result)
    yield "time", result["time"] + ("" if result["clock_synced"] else " (clock not synchronised)")
    for event in trace["corrections"]:
        yield "corrected", f"{event['time']}: {event['message']}"
    if later := trace["replaced_by"]:
        yield "REPLACED", "judged again; journal {journal}, seq {seq} holds".format_map(later)
    if earlier := result.get("corrects"):
        yield "replaces", "journal {journal}, seq {seq} ({by}: {why})".format_map(earlier)
    yield "product", result["product"] or "none"
    if version := result.get("product_version"):
        change = trace.get("definition")
        yield "version", f"{change['time']}: {change['message']}" if change else version
    if "harvest" in result:
        yield (
            "harvest",
            result["harvest"] + ("; a lab check is due" * result.get("check_due", False)),
        )
    yield from (("tag", f"{name} = {value}") for name, value in result.get("tags", {}).items())
    yield "instrument", f"{result['instrument']['driver']} {result['instrument']['serial'] or ''}"
    taken = f", {reference['time']}: {reference['message']}" if reference else ""
    yield "reference", f"{result['reference'] or 'none from the station'}{taken}"
    if spectrum and (axis := spectrum["wavelengths_nm"]):
        count = len(spectrum.get("repeats", [])) or 1
        yield "scans", f"{count}, of {len(axis)} points from {axis[0]:.6g} to {axis[-1]:.6g} nm"
    yield from _findings_facts(result)
    for again in trace["recomputed"]:
        made = [again["method"], *(step.get("kind") for step in again["provenance"])]
        how = f" ({', '.join(map(str, made))})" if again["method"] else ""
        yield "recomputed", f"model {again['model']}{how}: {again['outcome']}; {again['detail']}"


def _lot_facts(lot: Lot, newest_revision: int, agreement: Agreement) -> _Facts:
    standing = "holds" if lot["revision"] == newest_revision else "REPLACED by a later one"
    yield "lot", f"{lot['sample']}{' (SIMULATED)' if lot['simulated'] else ''}, id {lot['id']}"
    yield "revision", f"{lot['revision']}, {standing}; {lot.get('revised', '')}".rstrip("; ")
    yield "time", f"opened {lot['opened']}; {lot['time']}: {lot['closed_by'] or 'still running'}"
    yield "product", ", version ".join(filter(None, (lot["product"], lot.get("product_version"))))
    yield from ((name, str(lot.get(name))) for name in ("retests", "merged_into") if name in lot)
    yield from (("tag", f"{name} = {value}") for name, value in lot["tags"].items())
    yield "scans", _seqs(lot["scans"]) + ("" if lot["complete"] else "; incomplete")
    if lot["flagged"]:
        yield "flagged", _seqs(lot["flagged"])
    yield from _findings_facts(lot)
    yield "from its scans", agreement


def _seqs(seqs: list[int]) -> str:
    if len(seqs) > _SCANS_LISTED:
        return f"{len(seqs)}, from seq {seqs[0]} to {seqs[-1]}"
    return f"seq {', '.join(map(str, seqs))}" if seqs else "none"


def _findings_facts(findings: Findings) -> _Facts:
    yield "status", "; ".join([findings["status"], *findings["reasons"]])
    for target, part in findings["values"].items():
        inputs = " and ".join(part.get("derived_from", []))
        source = f"derived from {inputs}" if inputs else f"model {part['model']}"
        yield target, f"{_measurement_text(part)}; {'entered' if 'entered' in part else source}"
    for name, check in findings["authenticity"].items():
        score = brief(check["score"])
        yield name, f"{check['verdict'] or 'no verdict'}, score {score}; model {check['model']}"
    for name, found in findings.get("identity", {}).items():
        likeliest = f"{brief(found['identity'])}, probability {brief(found['probability'])}"
        candidates = ", ".join(found["candidates"]) or "none"
        yield name, f"{likeliest}; candidates {candidates}; model {found['model']}"
    yield "decision", decision_of(findings)
    if settled := findings.get("settled"):
        yield "settled", f"{settled['time']}: {settlement_text(settled)}"
    if "grade" in findings:
        possible = ", ".join(findings.get("possible_grades", [])) or "none"
        place = findings.get("bin") or "none"
        yield "grade", f"{findings['grade'] or 'none'}, bin {place}; possible: {possible}"


def _measurement_text(part: Measurement) -> str:
    if part["value"] is None:
        return "no value"
    unit = f" {part['unit']}" if part["unit"] else ""
    basis = f" at {part['moisture_basis']:g}% moisture" if "moisture_basis" in part else ""
    text = f"{part['value']:.5g}{unit}{basis}"
    if part["low"] != part["high"]:
        text += f" ({part['low'] or 0:.5g} to {part['high'] or 0:.5g})"
    text += f", {part['status']}"
    if "limit" in part:
        text += f"; limit {bounds_text(part['limit'])}: {part['limit']['outcome']}"
    return text
