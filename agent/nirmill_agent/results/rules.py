"""A product: its rules, and the definition that adds its models and gives its version."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta

from nirmill_agent.codes import plain_number, tag_of
from nirmill_agent.model import Model
from nirmill_agent.model.harvest import When, harvest_name, last_start
from nirmill_agent.protocol.results import Findings, parts_of, reasons_of, scanned_values
from nirmill_agent.results.derived import Derived
from nirmill_agent.results.entered import TONNES, Entered
from nirmill_agent.results.findings import answers_of
from nirmill_agent.results.grades import NO_GRADE, Grade, assign_grade, reachable
from nirmill_agent.results.limits import GENUINE, Limit, decide
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

MOST_PROBES = 100
# The codes of the reasons that `Rules.decide` gives, and drops before it decides again.
_DECIDED_ANEW = ("not_entered", "entered_no_number", "implausible")
_Probes = Annotated[int, Meta(ge=1, le=MOST_PROBES)]

_VERSION_DIGITS = 8


class LotRule(msgspec.Struct, frozen=True, omit_defaults=True):
    """Either a number of ``scans``, or a stream that is averaged over ``window_s``."""

    scans: _Probes | None = None
    max_scans: _Probes | None = None
    window_s: Annotated[float, Meta(gt=0, le=3600)] | None = None
    hold_s: Annotated[float, Meta(ge=0, le=3600)] | None = None
    timeout_s: Annotated[float, Meta(gt=0, le=1e7)] | None = None

    def __post_init__(self) -> None:
        is_probed = self.scans is not None and self.window_s is self.hold_s is None
        is_stream = self.window_s is not None and self.scans is self.max_scans is None
        if not (is_probed or is_stream):
            raise InputError(
                "bad_lot_rule",
                "give scans (and max_scans) for probes, or window_s (and hold_s) for a stream",
            )
        if self.scans and self.max_scans and self.max_scans < self.scans:
            raise InputError(
                "max_scans_too_low",
                "max_scans is {max_scans}, less than scans ({scans})",
                max_scans=self.max_scans,
                scans=self.scans,
            )


class Rules(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, dict=True):
    limits: dict[str, Limit] = {}
    entered: dict[str, Entered] = {}
    derived: dict[str, Derived] = {}
    grades: list[Grade] = []
    lot: LotRule | None = None
    harvest: int | str | None = None
    harvest_starts: str | None = None
    grain: str | None = None

    def __post_init__(self) -> None:
        try:
            self.when(date.today())
        except ValueError:
            raise InputError(
                "bad_harvest_start", 'harvest_starts needs a month and a day, such as "07-01"'
            ) from None
        if self.entered.get("tonnes", TONNES).unit not in (None, "t"):
            raise InputError("tonnes_in_other_unit", "entered.tonnes is always in the unit t")

    @property
    def table(self) -> dict[str, Any]:
        """The rules alone, under the keys of a ``[products.NAME]`` table."""
        rules = Rules(**{name: getattr(self, name) for name in Rules.__struct_fields__})
        return msgspec.json.decode(msgspec.json.encode(rules), type=dict[str, Any])

    @property
    def judging(self) -> dict[str, Any]:
        """The rules that turn values into a decision. Release 0.2.0 recorded no others."""
        keys = ("limits", "entered", "derived", "grades", "lot")
        return {key: rule for key, rule in self.table.items() if key in keys}

    def when(self, day: date, stated: str = "") -> When:
        """Return the harvest and day of a scan. A ``stated`` harvest overrides the product's."""
        start = None if self.harvest_starts is None else last_start(self.harvest_starts, day)
        return When(stated or harvest_name(self.harvest), day, start)

    @cached_property
    def entries(self) -> dict[str, Entered]:
        """The entered values, with the weight if a rule names it."""
        entries = dict(self.entered)
        if "tonnes" in self.inputs or "tonnes" in entries:
            entries["tonnes"] = Entered("t", entries.get("tonnes", TONNES).range or TONNES.range)
        return entries

    @cached_property
    def of_load(self) -> set[str]:
        """The names of the values that only a whole load has."""
        names = set(self.entries)
        for name, rule in self.derived.items():
            if rule.is_of_load or rule.sources & names:
                names.add(name)
        return names

    @property
    def subjects(self) -> set[str]:
        """The names that have a limit, the product's or a grade's."""
        return {*self.limits, *(name for grade in self.grades for name in grade.limits)}

    @property
    def inputs(self) -> set[str]:
        """The names on whose unit and basis some limit, grade or derived value depends."""
        return self.subjects.union(*(rule.sources for rule in self.derived.values()))

    def plain_tags(self, tags: Mapping[str, str]) -> dict[str, str]:
        """Spell the entered values among tags as the rules do, and refuse any that is a slip."""
        known, plain = {name.lower(): name for name in self.entries}, {}
        for tag, text in tags.items():
            name = known.get(tag.lower(), tag)
            if text and (entered := self.entries.get(name)):
                entered.read(name, text)
                text = plain_number(text, entered.unit) or text
            plain[name] = text
        return plain

    def apply(self, findings: Findings, tags: Mapping[str, str] | None = None) -> Findings:
        """Derive and decide for one scan. A probe has no grade, nor any value of its load."""
        self.derive(findings)
        if self.lot is None:
            return self.decide(findings, tags or {})
        return decide(findings, (it for it in self._limits(findings) if it[0] not in self.of_load))

    def derive(self, findings: Findings) -> Findings:
        """Add the derived values that each scan has."""
        for name, rule in self.derived.items():
            if name in self.of_load:
                continue
            part = findings["values"][name] = rule.compute(findings["values"])
            if part["status"] == "invalid" and findings["status"] != "invalid":
                findings["status"] = "invalid"
                findings["reasons"].append(
                    Problem(
                        "moisture_needed",
                        "{name} needs {moisture} as a moisture in percent",
                        name=name,
                        moisture=rule.moisture,
                    )
                )
        return findings

    def complete(self, findings: Findings, tags: Mapping[str, str]) -> dict[str, Problem]:
        """Work out the values of the load afresh, and return why each entered one is lacking."""
        values, lacks = scanned_values(findings), {}
        for name, entered in self.entries.items():
            values[name], lacks[name] = entered.measure(name, tag_of(tags, name))
        for name, rule in self.derived.items():
            # A lot without a usable scan may have another product's values, or none.
            with suppress(InputError):
                if name in self.of_load:
                    values[name] = rule.compute(values) | {"of_load": True}
        findings["values"] = values
        return {name: lack for name, lack in lacks.items() if lack}

    def decide(
        self, findings: Findings, tags: Mapping[str, str], may_pass: bool = True
    ) -> Findings:
        """Decide and grade a load, or do so again. Only a pass has a bin.

        Without ``may_pass``, as for a lot with too few probes, it is at best inconclusive.
        """
        findings["reasons"] = [
            it for it in reasons_of(findings) if it.code not in _DECIDED_ANEW and it != NO_GRADE
        ]
        lacks = self.complete(findings, tags) if self.of_load else {}
        decide(findings, self._limits(findings))
        if not may_pass and findings["decision"] in ("pass", "measured"):
            findings["decision"] = "inconclusive"
        grade = assign_grade(findings, self.grades) if self.grades else None
        if grade and findings["decision"] == "pass":
            findings["bin"] = grade.bin
        # A weight that only a price needs comes after unloading, so it cannot hold up the truck.
        needed = self._needed if findings["decision"] == "inconclusive" else set()
        told = [it for name, it in lacks.items() if name in needed or it.code != "not_entered"]
        findings["reasons"] = [*told, *findings["reasons"]]
        return findings

    def breaks_a_limit(self, findings: Findings) -> bool:
        """Whether a plain value is beyond its limit, even if its interval is not."""
        limits = self._limits(findings)
        return any(limit.judge(findings, name, by_value=True) == "fail" for name, limit in limits)

    def check_with(self, product: str, models: Sequence[Model]) -> None:
        """Refuse rules that do not fit these models. Without a model, any rules do."""
        try:
            if models:
                self.check(*answers_of(models))
        except InputError as error:
            raise InputError(
                "product_misconfigured", "products.{product}.{error}", product=product, error=error
            ) from None

    def check(self, blank: Findings, classes: Mapping[str, Collection[str]]) -> None:
        """Refuse rules that do not fit the product's models. The error starts with the key.

        ``blank`` is what the models give for an invalid scan, and ``classes`` what each
        authenticity or identity model can answer.
        """
        for name, entered in self.entries.items():
            with _at(f"entered.{name}"):
                _require_new(name, blank)
                blank["values"][name], _ = entered.measure(name, "")
        for name, rule in self.derived.items():
            with _at(f"derived.{name}"):
                _require_new(name, blank)
                blank["values"][name] = rule.compute(blank["values"])
        graded = {f"grades.{grade.name}.limits": grade.limits for grade in self.grades}
        for key, limits in {"limits": self.limits, **graded}.items():
            for name, limit in limits.items():
                with _at(f"{key}.{name}"):
                    _require_subject(name, limit, blank["values"], classes)
        if len(graded) < len(self.grades):
            raise InputError("grade_named_twice", "grades: two have the same name")
        possible = [(name, Limit(classes=tuple(known))) for name, known in classes.items()]
        within = reachable(self.grades, possible + self._limits(blank))
        if lost := [grade.name for grade in self.grades if grade not in within]:
            raise InputError(
                "grade_unreachable",
                "grades.{grade}: no sample can get this grade, since all that meet its limits "
                "get an earlier one or fail the product's limits; list the grades best first",
                grade=lost[0],
            )

    @cached_property
    def _needed(self) -> set[str]:
        """The names on which the decision or the grade depends."""
        names = self.subjects
        for name, rule in reversed(self.derived.items()):
            if name in names:
                names |= rule.sources
        return names

    def _limits(self, findings: Findings) -> list[tuple[str, Limit]]:
        """A sample must be genuine, unless a limit or a grade says what to make of its verdict."""
        stated = (self.limits, *(grade.limits for grade in self.grades))
        named = {name for limits in stated for name, limit in limits.items() if limit.classes}
        implied = [(name, GENUINE) for name in findings["authenticity"] if name not in named]
        return [*self.limits.items(), *implied]


def _require_new(name: str, findings: Findings) -> None:
    if name in dict(parts_of(findings)):
        raise InputError(
            "derived_name_taken",
            "a model gives {name} already, or it is entered; choose another name",
            name=name,
        )


def _require_subject(
    name: str, limit: Limit, values: Collection[str], classes: Mapping[str, Collection[str]]
) -> None:
    if name not in values and name not in classes:
        raise InputError(
            "limit_without_model",
            "no model of this product predicts {name}; its targets are: {known}",
            name=name,
            known=", ".join([*values, *classes]) or "none",
        )
    if limit.classes and name not in classes:
        raise InputError(
            "limit_needs_bounds", "{name} is a number; give it a min, a max or both", name=name
        )
    if not (set(limit.classes) <= set(classes[name]) if limit.classes else name in values):
        raise InputError(
            "limit_needs_classes",
            "give classes, a list of some of these: {classes}",
            classes=", ".join(classes[name]),
        )


@contextmanager
def _at(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(Problem.at(key, error)) from None


class ProductTable(Rules, frozen=True, kw_only=True):
    """A ``[products.NAME]`` table, in a station's file or in one that is pushed."""

    models: list[Path] = msgspec.field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.files) < len(self.models):
            raise InputError(
                "models_named_alike", "models holds two files of one name; drop or rename one"
            )

    @property
    def files(self) -> dict[str, Path]:
        """A model goes by its file's name, without the ending."""
        return {path.stem: path for path in self.models}


class Definition(Rules, frozen=True, kw_only=True):
    """``models`` has the SHA-256 of each by name. Earlier releases recorded the rules alone."""

    models: dict[str, str] | None = None

    @classmethod
    def of(cls, rules: Rules, models: Mapping[str, str]) -> Self:
        return msgspec.convert(rules.table | {"models": dict(models)}, cls)

    @property
    def digests(self) -> dict[str, str]:
        return self.models or {}

    @property
    def collects(self) -> bool:
        """Without a model, scans are only stored, and the rules do not apply."""
        return self.models == {}

    @cached_property
    def version(self) -> str:
        """A hash of the rules and the models' content. The models' names do not count."""
        content = msgspec.json.encode([self.table, sorted(self.digests.values())], order="sorted")
        return hashlib.sha256(content).hexdigest()[:_VERSION_DIGITS]

    def with_model(self, name: str, digest: str) -> Self:
        return self.of(self, self.digests | {name: digest})

    def apply(self, findings: Findings, tags: Mapping[str, str] | None = None) -> Findings:
        return self.decide(findings, {}) if self.collects else super().apply(findings, tags)

    def derive(self, findings: Findings) -> Findings:
        return findings if self.collects else super().derive(findings)

    def decide(
        self, findings: Findings, tags: Mapping[str, str], may_pass: bool = True
    ) -> Findings:
        if not self.collects:
            return super().decide(findings, tags, may_pass)
        if decide(findings)["status"] == "ok":
            findings["decision"] = "collected"
        return findings
