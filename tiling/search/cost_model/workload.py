"""The records that describe a kernel's work to the cost model, and its results.

A *step* loads L0A and L0B and runs one Mmad. A *K loop* is a sequence of steps. A *chunk* is the
content of one L1 slot. A *tile* is one or more K loops that accumulate into one L0C slot.
"""

from typing import NamedTuple

from cubesim.tiling.search.columns import Column, ColumnLike, Mask, Table

EPSILON = 1e-6  # replaces a fraction of zero where it is a divisor
FLAGS_PER_SLOT_USE = 4  # one set and one wait to pass a slot to its consumer, and two to return it
KIB = 1024


class KLoopCost(NamedTuple):
    """The cost of one K loop, excluding stalls."""

    step_count: Column
    cube_cycles: Column
    load_cycles: Column  # L1 to L0, including img2col gathers
    min_load_cycles: Column  # lower bound on `load_cycles`
    load_count: Column
    needs_barrier: Mask  # consecutive Mmads are small enough to be separated by a barrier


class TransferCost(NamedTuple):
    """The cost of a group of copies between GM and a core, if they hit L2."""

    size_bytes: Column  # requested from L2, rounded up to bursts
    cycles: Column
    instructions: ColumnLike
    scatter_cycles: ColumnLike = 0  # added if they miss L2, for blocks and partial lines


class OperandStream(NamedTuple):
    """The GM-to-L1 copies of one operand during a K loop."""

    chunk: TransferCost
    chunk_count: Column  # chunks per K loop, if the loop copies the operand
    copy_fraction: Column  # fraction of K loops that copy it; in the others it is resident in L1
    slot_count: Column  # in L1
    slot_conflict_rate: ColumnLike  # probability that a loop's first chunk reuses the last slot
    miss_rate: Column  # fraction of the copied bytes that miss L2
    sharing_cores: Column  # cores that copy the same bytes


class TileWorkload(NamedTuple):
    """One output tile: identical K loops that accumulate in L0C, and then one Fixpipe."""

    k_loop: KLoopCost
    streams: tuple[OperandStream, OperandStream]  # in the order in which their copies are issued
    k_loop_count: ColumnLike
    write: TransferCost
    l0_slots: Column
    l0c_slots: Column
    unit_flag: Column
    cores: Column  # that have at least one task
    prefetches: Mask | bool = False


class CostTotals(NamedTuple):
    """Additive costs of one tile, which callers sum over a task or a core."""

    cycles: Column  # elapsed, including stalls
    cube_cycles: Column
    min_load_cycles: Column
    copy_cycles: Column  # GM to L1, if every copy hits L2
    exposed_cycles: Column  # stalls for copies, if every copy misses L2
    write_cycles: Column
    read_bytes: Column  # requested from L2
    written_bytes: Column
    instructions: Column


class CostPrediction(NamedTuple):
    """The output of an analytical cost model, for a table of tilings."""

    cycles: Column  # estimate of the simulated cycles, used only to rank candidates
    min_cycles: Column  # lower bound on the simulated cycles
    core_count: Column  # estimate of the launched cores
    min_core_count: Column  # lower bound on the launched cores
    instructions: Column  # estimate of the instructions on all cores
    features: Table  # surrogate inputs: fractions of `cycles` that correlate with the model's error


type OperandPair = tuple[Column, Column]
