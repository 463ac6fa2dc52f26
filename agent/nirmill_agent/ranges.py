"""A set of whole numbers that stays small however many neighbours it holds."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator


class Ranges:
    """Iterates as sorted, separate ``(first, last)`` pairs."""

    def __init__(self, ranges: Iterable[Iterable[int]] = ()) -> None:
        # Each range is its first number and the one after its last.
        self._edges: list[int] = []
        for first, last in ranges:
            self.add(first, last)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        edges = self._edges
        return ((first, end - 1) for first, end in zip(edges[::2], edges[1::2], strict=True))

    def __bool__(self) -> bool:
        return bool(self._edges)

    @property
    def size(self) -> int:
        return sum(self._edges[1::2]) - sum(self._edges[::2])

    def add(self, first: int, last: int) -> None:
        self._paint(first, last + 1, inside=True)

    def remove(self, first: int, last: int) -> None:
        self._paint(first, last + 1, inside=False)

    def first_above(self, number: int) -> int | None:
        index = bisect_right(self._edges, number + 1)
        if index % 2:
            return number + 1
        return self._edges[index] if index < len(self._edges) else None

    def gaps(self, first: int, last: int) -> "Ranges":
        """Return the numbers from ``first`` to ``last`` that are not in the set."""
        gaps = Ranges([(first, last)])
        for start, end in self:
            gaps.remove(start, end)
        return gaps

    @property
    def unbroken_to(self) -> int:
        """The end of the run that starts at 1, or 0."""
        return self._edges[1] - 1 if self._edges[:1] == [1] else 0

    def _paint(self, start: int, end: int, inside: bool) -> None:
        if start < end:
            left, right = bisect_left(self._edges, start), bisect_right(self._edges, end)
            ends = ((start, left), (end, right))
            self._edges[left:right] = [edge for edge, index in ends if bool(index % 2) != inside]
