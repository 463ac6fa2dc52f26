"""A product's whole definition: its rules and its models. Its content gives its version."""

import hashlib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Self

import msgspec

from nirmill_agent.protocol.results import Findings
from nirmill_agent.results.decision import decide
from nirmill_agent.results.rules import Rules
from nirmill_drivers.errors import InputError

_VERSION_DIGITS = 8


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
