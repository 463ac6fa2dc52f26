"""How far each consumer has stored each journal."""

from nirmill_agent.protocol.commands import Receipt
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.journal.lineage import check_receipt

_MAX_GUESTS = 32


class Receipts:
    """Any consumer's receipts set the pace; those of the configured ones allow pruning."""

    def __init__(self, journal: Journal, consumers: list[str]) -> None:
        self.consumers = consumers
        self._journal = journal
        self._seqs: dict[str, dict[str, int]] = dict(journal.store.recall("receipts", {}))

    def take(self, consumer: str, receipt: Receipt) -> None:
        """Believe the newest receipt, also a lower one: a consumer may have lost its store."""
        welcome = consumer in (*self.consumers, *self._seqs) or len(self._seqs) < _MAX_GUESTS
        if welcome and check_receipt(self._journal, receipt):
            self._seqs[consumer] = self._seqs.get(consumer, {}) | {
                receipt["journal"]: receipt["seq"]
            }

    def remember(self) -> None:
        configured = {name: seqs for name, seqs in self._seqs.items() if name in self.consumers}
        self._journal.store.remember("receipts", configured)

    def of(self, journal: str) -> dict[str, int]:
        """Return the position of each consumer that has sent a receipt for ``journal``."""
        return {name: seqs[journal] for name, seqs in self._seqs.items() if journal in seqs}

    def safe_seq(self, journal: str) -> int:
        """Return the ``seq`` up to which every configured consumer holds everything."""
        return min((self.of(journal).get(name, 0) for name in self.consumers), default=0)
