"""A product's rules: all that stands between its models' predictions and a decision."""

import msgspec

from nirmill_agent.protocol.results import Findings
from nirmill_agent.results.decision import GENUINE, decide
from nirmill_agent.results.limits import Limit


class Rules(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    limits: dict[str, Limit] = {}

    def apply(self, findings: Findings) -> Findings:
        """Decide on one scan. A sample must be genuine wherever a model can tell."""
        return decide(findings, dict.fromkeys(findings["authenticity"], GENUINE) | self.limits)
