"""Detection of a core that repeats the same calls and reads the same values, as a poll does."""

from typing import NamedTuple

_MAX_HISTORY_LENGTH = 4096  # bounds the memory, and so the period that can be detected


class ReadRequest(NamedTuple):
    """A request for the value of a scalar read."""

    digest: int  # of the calls since the previous request, and of the reply
    end_byte: int  # of the core's records
    effect_count: int  # of the core's calls so far that other cores can observe


class SpinDetector:
    """Finds the period of one core's latest requests.

    Attributes:
        period: The number of requests in one iteration, or 0.
        match_count: The number of latest requests that equal the one a period before them.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.period = self.match_count = 0
        self._history: list[ReadRequest] = []
        self._last_indices: dict[int, int] = {}  # by digest

    @property
    def repeat_count(self) -> int:
        """The number of complete iterations after the first."""
        return self.match_count // self.period if self.period else 0

    @property
    def iteration_start_byte(self) -> int:
        """Where the latest iteration starts among the core's records."""
        return self._history[-1 - self.period].end_byte

    def add_request(self, request: ReadRequest) -> None:
        history = self._history
        if self.period and history[-self.period].digest == request.digest:
            self.match_count += 1
        elif len(history) >= _MAX_HISTORY_LENGTH:
            self.reset()
        else:
            self.period = len(history) - self._last_indices.get(request.digest, len(history))
            self.match_count = min(self.period, 1)
        self._last_indices[request.digest] = len(self._history)
        self._history.append(request)

    def get_redundant_range(self) -> tuple[int, int]:
        """Return the bytes of the repeated iterations' records; none if they have effects."""
        first, last = self._history[-1 - self.repeat_count * self.period], self._history[-1]
        is_redundant = first.effect_count == last.effect_count
        return (first if is_redundant else last).end_byte, last.end_byte
