"""Cross-core flags. The engine applies their effects, because those involve several cores."""

from typing import NamedTuple

from cubesim.simulator.checks.capabilities import require_capability
from cubesim.simulator.checks.operands import ValidationContext, require, require_range
from cubesim.simulator.checks.state import HazardState
from cubesim.simulator.cross_core import MAX_GM_FLAGS, MODE_COUNT, VECTOR_PAIR_MODE
from cubesim.simulator.jit.decorators import jitable
from cubesim.simulator.machine import CUBE, FIRST_CROSS_CORE_FLAG, GM_FLAG, NO_TENSOR, SCALAR
from cubesim.simulator.parameters import get_parameters
from cubesim.simulator.timing.state import CROSS_CORE_SET, CROSS_CORE_WAIT, ChipState, QueueEntry
from cubesim.simulator.values.storage import Storage


class CrossCoreSetFlag(NamedTuple):
    """Signal other cores when the pipe's earlier instructions have completed."""

    mode: int
    pipe: int
    flag_id: int

    def get_pipe(self) -> int:
        return self.pipe

    def validate(self, context: ValidationContext) -> None:
        _validate_flag_id(context, self.flag_id)
        require_range(context, "mode", self.mode, 0, MODE_COUNT - 1)
        has_pipe = 0 <= self.pipe < SCALAR and context.pipes >> self.pipe & 1 == 1
        message = "pipe must be a pipe of this core other than SCALAR and ALL_PIPES, got {}"
        require(context, has_pipe, message, self.pipe)
        message = "mode 1 joins vector cores; a cube core takes mode 0 or 2"
        require(context, self.mode != VECTOR_PAIR_MODE or context.pipes >> CUBE & 1 == 0, message)

    def track(self, hazards: HazardState) -> None:
        """Do nothing: engine/cross_core_order.py sends the pipe's vector clock."""

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        entry.action, entry.mode = CROSS_CORE_SET, self.mode
        entry.flag, entry.slot = FIRST_CROSS_CORE_FLAG + self.flag_id, NO_TENSOR

    def execute(self, storage: Storage) -> None:
        storage.at_sync = True


class CrossCoreWaitFlag(NamedTuple):
    """Stop issuing until a flag's counter is positive, then decrement it."""

    flag_id: int

    def get_pipe(self) -> int:
        return SCALAR

    def validate(self, context: ValidationContext) -> None:
        _validate_flag_id(context, self.flag_id)

    def track(self, hazards: HazardState) -> None:
        """Do nothing: engine/cross_core_order.py merges the signal's vector clock."""

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        entry.action = CROSS_CORE_WAIT
        entry.flag, entry.slot = FIRST_CROSS_CORE_FLAG + self.flag_id, NO_TENSOR

    def execute(self, storage: Storage) -> None:
        storage.at_sync = True


class SetGmFlag(NamedTuple):
    """Publish the pipe's earlier instructions to the cores that poll a location in GM.

    The flag stands for one write to that location. It is set once, and is never cleared.
    """

    pipe: int
    flag_id: int

    def get_pipe(self) -> int:
        return self.pipe

    def validate(self, context: ValidationContext) -> None:
        _validate_gm_flag_id(context, self.flag_id)
        has_pipe = 0 <= self.pipe <= SCALAR and context.pipes >> self.pipe & 1 == 1
        require(context, has_pipe, "pipe must be a pipe of this core, got {}", self.pipe)

    def track(self, hazards: HazardState) -> None:
        """Do nothing: engine/cross_core_order.py sends the pipe's vector clock."""

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        entry.action, entry.gm_flag_id = CROSS_CORE_SET, self.flag_id
        entry.flag, entry.slot = GM_FLAG, NO_TENSOR

    def execute(self, storage: Storage) -> None:
        storage.at_sync = True


class WaitGmFlag(NamedTuple):
    """Stop issuing until a flag in GM is set. This replaces the failed iterations of a poll."""

    flag_id: int

    def get_pipe(self) -> int:
        return SCALAR

    def validate(self, context: ValidationContext) -> None:
        _validate_gm_flag_id(context, self.flag_id)

    def track(self, hazards: HazardState) -> None:
        """Do nothing: engine/cross_core_order.py merges the flag's vector clock."""

    def cost(self, chip: ChipState, entry: QueueEntry) -> None:
        entry.action, entry.gm_flag_id = CROSS_CORE_WAIT, self.flag_id
        entry.flag, entry.slot = GM_FLAG, NO_TENSOR

    def execute(self, storage: Storage) -> None:
        storage.at_sync = True


@jitable
def _validate_gm_flag_id(context: ValidationContext, flag_id: int) -> None:
    require_range(context, "the number of flags in GM", flag_id + 1, 1, MAX_GM_FLAGS)
    context.has_cross_core_flags = True


@jitable
def _validate_flag_id(context: ValidationContext, flag_id: int) -> None:
    id_count = get_parameters(context).cross_core_flag_ids
    message = "has no cross-core flags; use sync_all between cores, and set_flag within a core"
    require_capability(context, id_count > 0, message)
    require_range(context, "flag_id", flag_id, 0, id_count - 1)
    context.has_cross_core_flags = True
