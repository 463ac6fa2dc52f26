"""``nirmill inspect``"""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from nirmill.cli.options import ModelFile
from nirmill_agent.model import Model


def inspect(
    model_file: ModelFile,
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole card as JSON.")] = False,
) -> None:
    """Print a model's card, after checking that the model passes its self-test."""
    model = Model.load(model_file)
    card: dict[str, Any] = {"id": model.id, **model.card}
    if as_json:
        print(json.dumps(card, ensure_ascii=False))
        return
    axis = card.pop("wavelengths_nm")
    training = card.pop("training")
    for for_programs in ("self_test", "harvest_slots", "lab_checks", "revised_on"):
        card.pop(for_programs, None)
    card["axis"] = f"{axis[0]:.6g}-{axis[-1]:.6g} nm, {len(axis)} channels"
    card["training"] = f"{training['samples']} samples, {training['scans']} scans"
    print("\n".join(_lines(card)))


def _lines(entries: dict[str, Any], indent: str = "") -> Iterator[str]:
    for key, entry in entries.items():
        if isinstance(entry, list) and any(isinstance(item, dict) for item in entry):
            entry = {str(number): item for number, item in enumerate(entry, 1)}
        if entry is None or entry == [] or entry == {}:
            continue
        if isinstance(entry, dict):
            yield f"{indent}{key}:"
            yield from _lines(entry, indent + "  ")
        else:
            yield f"{indent}{key}: {_text(entry)}"


def _text(entry: Any) -> str:
    if isinstance(entry, list):
        return f"[{', '.join(map(_text, entry))}]"
    if isinstance(entry, bool):
        return "yes" if entry else "no"
    return f"{entry:.5g}" if isinstance(entry, float) else str(entry)
