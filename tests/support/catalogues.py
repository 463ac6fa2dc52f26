"""Finds the texts that operators and drivers see, and brings the catalogues in line with them.

Run ``python -m tests.support.catalogues`` after changing one, and fill in the empty entries.
"""

import ast
from pathlib import Path

from babel.messages import Catalog, extract, pofile

from nirmill_agent.hub.web.display.language import NAME, SHIPPED
from nirmill_drivers.simulator import MATERIALS
from nirmill_drivers.spectra import Quantity

ROOT = Path(__file__).parents[2]
AGENT, WEB = ROOT / "agent/nirmill_agent", SHIPPED.parent
LANGUAGES = ("zh", "es", "th", "vi", "it")
#: The modules whose problems become a reason, an alarm, an event or an answer on those pages.
_SPEAKERS = {
    AGENT: """codes.py model/checks.py model/drift.py model/prediction.py records/rows.py
        results/entered.py results/grades.py results/wording.py results/lots/*.py
        station/acquisition/*.py station/alarms.py station/analysis/changes.py
        station/analysis/check_cell.py station/analysis/lab_checks.py station/analysis/predict.py
        station/analysis/recogniser.py station/analysis/versions.py station/control/commands.py
        station/control/corrections.py station/control/gate.py station/disk.py station/lots/*.py
        station/journal/lineage.py station/journal/store.py station/outputs/*.py
        station/pipeline.py station/upkeep.py hub/store/stations.py hub/store/processes.py""",
    WEB: """display/stations.py framework/*.py sign_in.py pages/first_day.py pages/records/*.py
        pages/stations/*.py pages/own_account.py""",
    ROOT / "drivers/nirmill_drivers": """problems.py ports/*.py instruments/folder/*.py
        instruments/nirone.py instruments/nirscan/*.py instruments/ocean.py""",
}
#: Those of other modules, which mostly speak to whoever writes a file.
_CODES = {
    *("moisture_needed", "foreign_instrument", "instrument_unnamed"),
    *("range_not_covered", "gap_in_spectrum"),
    *("push_unusable", "push_broke_off", "push_refused", "too_many_tries", "password_length"),
    *("store_unreadable", "hub_fault"),
}
_NAMES = """moisture protein gluten starch oil fat ash amylose durum variety peak trough final
    breakdown setback head_rice brokens impurities test_weight falling_number tonnes dry_tonnes
    premium supplier ticket spectrum white dark operator manager""".split()  # noqa: SIM905


def texts():
    catalogue = Catalog(project="nirmill", fuzzy=False)
    keywords = {"_": None, "ngettext": (1, 2)}
    for method, pattern in (("jinja2.ext:babel_extract", "*.html"), ("python", "*.py")):
        for file in sorted(WEB.rglob(pattern)):
            found = extract.extract_from_file(method, file, keywords, options={"silent": "false"})
            for _, words, *_ in found:
                catalogue.add(words)
    names = [*_NAMES, *(each.value for each in (*Quantity, *MATERIALS))]
    for name in names:
        catalogue.add(name, context=NAME)
    speakers = {
        file
        for folder, patterns in _SPEAKERS.items()
        for pattern in patterns.split()
        for file in folder.glob(pattern)
    }
    for file in sorted(it for name in ("agent", "drivers") for it in (ROOT / name).rglob("*.py")):
        for code, words in _problems_in(file):
            if file in speakers or code in _CODES:
                catalogue.add(words, context=code)
    for entry in catalogue:
        entry.flags.clear()
    return catalogue


def catalogue_of(language):
    with (SHIPPED / f"{language}.po").open("rb") as file:
        return pofile.read_po(file, language, abort_invalid=True)


def _problems_in(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
            ("Error", "Problem", "__init__")
        ):
            given = [it.value for it in node.args if isinstance(it, ast.Constant)]
            if len(given) == 2 and all(isinstance(it, str) for it in given):
                yield given


def main():
    for language in LANGUAGES:
        old, new = catalogue_of(language), Catalog(language, project="nirmill", fuzzy=False)
        new.header_comment = "# Machine-made, and not reviewed by a speaker of the language."
        new.mime_headers = old.mime_headers
        for entry in filter(lambda each: each.id, texts()):
            known = old.get(entry.id, entry.context)
            new.add(entry.id, known and known.string, context=entry.context).flags.clear()
        with (SHIPPED / f"{language}.po").open("wb") as file:
            pofile.write_po(file, new, width=0, no_location=True)


if __name__ == "__main__":
    main()
