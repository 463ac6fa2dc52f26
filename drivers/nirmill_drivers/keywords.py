"""Declares an option once, as a dataclass's field: for Python, the command line and the pages."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypeVar, dataclass_transform

Group = TypeVar("Group")


class Keyword(NamedTuple):
    """One option, with its help text.

    Attributes
    ----------
    label, example : of its field on a page. Without a label, no page asks for it.
    metavar : how the command line writes its value
    choices : the values to offer, where they are few
    is_repeatable : whether it takes a list of texts, besides any other form of its ``type``
    takes_estimators : whether Python may give scikit-learn estimators in place of its texts
    is_for_studies : whether it serves only to reproduce a study, and so comes last in the help
    """

    default: Any
    help: str
    label: str = ""
    example: str = ""
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    is_repeatable: bool = False
    takes_estimators: bool = False
    is_for_studies: bool = False
    short_flag: str | None = None
    type: Any = None


@dataclass_transform(frozen_default=True, kw_only_default=True)
def keyword_group(group: type[Group]) -> type[Group]:
    """Make a frozen dataclass. Every command builds all of them, so it gets no unused methods."""
    return dataclass(group, frozen=True, kw_only=True, eq=False, repr=False)


def keyword(default: Any, help: str, label: str = "", example: str = "", **more: Any) -> Any:
    declared = Keyword(default, help, label, example, **more)
    return field(default=default, metadata={"keyword": declared})


def keywords_of(*groups: type) -> dict[str, Keyword]:
    """Return the options that these dataclasses declare."""
    return {
        it.name: it.metadata["keyword"]._replace(type=it.type)
        for group in groups
        for it in fields(group)
        if "keyword" in it.metadata
    }


def given_for(group: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the options that belong to the dataclass ``group``."""
    return {name: options[name] for name in keywords_of(group) if name in options}
