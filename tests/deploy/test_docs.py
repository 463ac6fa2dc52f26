"""The manual's links, commands and imports exist, and the README leads to every page."""

import importlib
import re

from tests.support.deployment import CHECKOUT

PAGES = [*CHECKOUT.glob("*.md"), *(CHECKOUT / "docs").rglob("*.md")]


def links(page):
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", text):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_has_its_file_and_heading():
    broken = [
        f"{page.name}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    listed = {path for path, _ in links(CHECKOUT / "README.md")}
    assert {page.resolve() for page in (CHECKOUT / "docs").glob("*.md")} <= listed


def test_every_command_takes_the_flags_that_the_manual_gives_it(command):
    manual = "\n".join(page.read_text() for page in PAGES).replace("\\\n", "")
    shown = {}
    for name, rest in re.findall(r"[`\n]nirmill ((?:user )?[a-z-]+) ([^`\n]*)", manual):
        if flags := re.findall(r"--[a-z-]+", rest.partition("#")[0]):
            shown.setdefault(name, set()).update(flags)
    unknown = {
        name: flags - set(re.findall(r"--[a-z-]+", command(*name.split(), "--help").stdout))
        for name, flags in shown.items()
    }
    assert {"train", "hub", "user add"} <= set(shown)
    assert {name: flags for name, flags in unknown.items() if flags} == {}


def test_the_examples_import_names_that_exist():
    imports = [
        (module, name)
        for page in PAGES
        for module, names in re.findall(
            r"^from (nirmill\S*) import (.+)", page.read_text(), re.MULTILINE
        )
        for name in names.split(", ")
    ]
    missing = [
        f"{module}.{name}"
        for module, name in imports
        if not hasattr(importlib.import_module(module), name)
    ]
    assert (bool(imports), missing) == (True, [])
