"""Fills the templates: a page whole, or the parts of it that update live."""

from importlib.metadata import version
from typing import Any, TypeAlias

import jinja2
import msgspec

from nirmill_agent.hub.web.display import language, stations, text, wording
from nirmill_agent.records.rows import is_unstored
from nirmill_drivers.problems import Problem
from nirmill_drivers.text import counted, isolated

Context: TypeAlias = dict[str, Any]

VERSION = version("nirmill")
_LIVE = "live_"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("nirmill_agent.hub.web"),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.policies["json.dumps_function"] = lambda spec, **_: msgspec.json.encode(spec).decode()
_templates.filters.update(
    basis=wording.basis_of,
    look=wording.look_of,
    readings=wording.readings,
    foremost=wording.foremost,
    reasons=wording.reasons,
    counted=counted,
    digits=lambda number: language.spoken().digits(number),
    day=text.day,
    duration=text.duration,
    isolated=isolated,
    local_time=text.local_time,
    sentence=text.sentence,
    said=text.said,
    figure=text.figure,
    problem=Problem.within,
    term=text.term,
    words=text.title,
)
_templates.globals.update(
    _=language._,
    ngettext=language.ngettext,
    spoken=language.spoken,
    is_unstored=is_unstored,
    lot_path=stations.lot_path,
    # For literals. The `words` filter would translate one only once, as the template is compiled.
    named=text.title,
    path=text.path,
    zip=zip,
    zone=text.zone,
)
_templates.globals["ui"] = _templates.get_template("parts.html").module


def render(template: str, context: Context) -> str:
    return _templates.get_template(f"{template}.html").render(context)


def live_parts(template: str, context: Context) -> dict[str, str]:
    """The contents of each ``live_x`` block, which belong in the element with that id."""
    return {
        block: "".join(write(source.new_context(context)))
        for source in map(_templates.get_template, ("base.html", f"{template}.html"))
        for block, write in source.blocks.items()
        if block.startswith(_LIVE)
    }
