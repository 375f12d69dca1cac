"""The ids of a kernel's flags in GM. Each is set once, so every synchronization takes new ones."""

from collections import Counter

from cubesim.kernels.frontends.ascendc.protocol import RoundRequest
from cubesim.platforms.support.errors import LimitError
from cubesim.simulator.cross_core import MAX_GM_FLAGS


class GmFlagAllocator:
    """Assigns ids to polled writes, and to the rounds of calls such as IBSet."""

    def __init__(self) -> None:
        self._id_count = 0
        self._round_counts: Counter[tuple[int, int]] = Counter()  # by (workspace, participant)
        self._first_ids: dict[tuple[int, int, int], int] = {}  # by (workspace, flag count, round)

    def allocate_ids(self, count: int) -> int:
        """Return the first of `count` new ids. Raises LimitError."""
        self._id_count += count
        if self._id_count > MAX_GM_FLAGS:
            raise LimitError(
                f"the cores signal each other through GM more than {MAX_GM_FLAGS:,} times, which "
                "is the limit; check that the kernel's loops end, or simulate a smaller problem"
            )
        return self._id_count - count

    def begin_round(self, request: RoundRequest) -> tuple[int, int]:
        """Return the first id of a participant's next round, and of the one before it or -1."""
        workspace, participant, flag_count = request
        index = self._round_counts[workspace, participant]
        self._round_counts[workspace, participant] += 1
        if (key := (workspace, flag_count, index)) not in self._first_ids:
            self._first_ids[key] = self.allocate_ids(flag_count)
        return self._first_ids[key], self._first_ids.get((workspace, flag_count, index - 1), -1)
