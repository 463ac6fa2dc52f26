"""A lab system's export with one row for each analysis: sample, analysis, result, unit."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from nirmill_drivers.cells import is_number
from nirmill_drivers.formats.meaning.labels import key
from nirmill_drivers.formats.tables.rows import UNIT

_RESULT = re.compile(
    r"(final|reported|numeric|mess|test)?(results?|value|wert|ergebnis|valor|valeur|resultad?[aot]+|结果)"
)
_ABOUT_RESULTS = re.compile(r"uncert|unsicher|incert|limit|spec|toler|error|^(mu|u|sd|lo[dq])$")
_TERMS = re.compile(r"units?|uom|einheit|unite|unidade?|basis|单位")
_MOST_ANALYSES = 200


def by_analysis(ids: Sequence[str], columns: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Return a column for each word that tells a sample's rows apart, with the results in its rows.

    The table's own columns stay, so nothing is lost if the words only name operators.
    """
    # Some results are words, or "<0.1".
    numbers = {name: set(filter(is_number, set(cells))) for name, cells in columns.items()}
    numeric = {name: it for name, it in numbers.items() if 2 * len(it) > len(set(columns[name]))}
    # Limits and method numbers repeat, and the system's own numbers are whole.
    measured = [
        name
        for name, it in numeric.items()
        if not all(map(str.isdigit, it)) and 4 * len(it) > len(set(ids))
        if not _ABOUT_RESULTS.search(key(name))
    ]
    results = [name for name in numeric if _RESULT.fullmatch(key(name))] or measured
    if len(results) != 1:
        return {}
    terms = [
        cells
        for name, cells in columns.items()
        if _TERMS.fullmatch(key(name)) or all(not it or UNIT.fullmatch(it) for it in set(cells))
    ]
    is_named, results_cells = _RESULT.fullmatch(key(results[0])), columns[results[0]]
    added: dict[str, list[str]] = defaultdict(lambda: [""] * len(ids))
    for name, words in columns.items():
        is_apart = len(set(zip(ids, words, strict=True))) > len(set(ids))
        is_few = len(set(words)) <= min(_MOST_ANALYSES, len(ids) / 2 + 1)
        if (is_apart or is_named) and is_few and name not in numeric and words not in terms:
            for row, (word, *said) in enumerate(zip(words, *terms, strict=True)):
                title = word and " ".join([word, *(f"({it})" for it in said if it)])
                if title and title not in columns and not word[0].isdigit():
                    added[title][row] = results_cells[row]
    return dict(added)
