"""The simulator facade: every name that `api/` may import.

A program is one instruction stream per core. It has three consumers: the checks, the timing model
and the functional model. The imports are lazy, so that importing one submodule loads no other.
"""

lazy from cubesim.simulator.cross_core import get_route
lazy from cubesim.simulator.encoding import INSTRUCTIONS, decode_instructions, skip_instructions
lazy from cubesim.simulator.engine.compiled_driver import run_timing, run_to_completion
lazy from cubesim.simulator.engine.critical_path import find_critical_path
lazy from cubesim.simulator.engine.functional_run import FunctionalRun
lazy from cubesim.simulator.engine.host_memory import (
    allocate_gm_arrays,
    remove_padding,
)
lazy from cubesim.simulator.engine.measurements import (
    BLOCKING_PIPE_NAMES,
    PATH_MEMORIES,
    PIPE_ORDER,
    Measurements,
    OccupancyCurve,
    PipeUsage,
    collect_measurements,
    compute_occupancy_curve,
    get_occupancy_changes,
)
lazy from cubesim.simulator.engine.simpy_driver import Chip, ProcessGenerator
lazy from cubesim.simulator.engine.timing_run import L2State, TimingRun
lazy from cubesim.simulator.instructions.cross_core import (
    CrossCoreSetFlag,
    CrossCoreWaitFlag,
    SetGmFlag,
    WaitGmFlag,
)
lazy from cubesim.simulator.instructions.sync import (
    AcquireSlot,
    PipeBarrier,
    SetFlag,
    SyncAll,
    WaitFlag,
)
lazy from cubesim.simulator.jit.host import get_default_thread_count
lazy from cubesim.simulator.jit.records import Array, concatenate_records
lazy from cubesim.simulator.machine import (
    DTYPE_NAMES,
    FIRST_CROSS_CORE_FLAG,
    FLAG_COUNT,
    GM,
    MEMORY_NAMES,
    MTE3,
    PIPE_NAMES,
    SCALAR,
    flag_name,
    get_flag_pipes,
    get_tensor_id,
)
lazy from cubesim.simulator.program.batches import Program, RecordedProgram
lazy from cubesim.simulator.program.digest import compute_program_digest
lazy from cubesim.simulator.program.memory_plan import CUBE_CORE, VECTOR_CORE, MemoryPlan
lazy from cubesim.simulator.sampling.sampled_run import Sample, predict_length, run_sample
lazy from cubesim.simulator.timing.kernel_costs import compute_bandwidth_cycles, compute_launch_us
lazy from cubesim.simulator.timing.state import TimelineEvent

__all__ = [
    "BLOCKING_PIPE_NAMES",
    "CUBE_CORE",
    "DTYPE_NAMES",
    "FIRST_CROSS_CORE_FLAG",
    "FLAG_COUNT",
    "GM",
    "INSTRUCTIONS",
    "MEMORY_NAMES",
    "MTE3",
    "PATH_MEMORIES",
    "PIPE_NAMES",
    "PIPE_ORDER",
    "SCALAR",
    "VECTOR_CORE",
    "AcquireSlot",
    "Array",
    "Chip",
    "CrossCoreSetFlag",
    "CrossCoreWaitFlag",
    "FunctionalRun",
    "L2State",
    "Measurements",
    "MemoryPlan",
    "OccupancyCurve",
    "PipeBarrier",
    "PipeUsage",
    "ProcessGenerator",
    "Program",
    "RecordedProgram",
    "Sample",
    "SetFlag",
    "SetGmFlag",
    "SyncAll",
    "TimelineEvent",
    "TimingRun",
    "WaitFlag",
    "WaitGmFlag",
    "allocate_gm_arrays",
    "collect_measurements",
    "compute_bandwidth_cycles",
    "compute_launch_us",
    "compute_occupancy_curve",
    "compute_program_digest",
    "concatenate_records",
    "decode_instructions",
    "find_critical_path",
    "flag_name",
    "get_default_thread_count",
    "get_flag_pipes",
    "get_occupancy_changes",
    "get_route",
    "get_tensor_id",
    "predict_length",
    "remove_padding",
    "run_sample",
    "run_timing",
    "run_to_completion",
    "skip_instructions",
]
