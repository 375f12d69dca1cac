"""The cost model's estimate of the cycles for which a K loop waits for GM-to-L1 copies."""

import numpy as np

from cubesim.platforms.platform import Platform
from cubesim.tiling.search.columns import Column
from cubesim.tiling.search.cost_model.coefficients import CostCoefficients
from cubesim.tiling.search.cost_model.workload import OperandPair, TileWorkload

_MTE1_FLAGS_PER_STEP = 2


class CopyStallModel:
    """Estimates the cycles for which a K loop stalls on GM-to-L1 copies.

    A chunk's *lead time* is the number of cycles from the issue of its copy to its first use. The
    loop stalls where the copy time plus the latency exceeds the lead time.
    """

    def __init__(
        self,
        platform: Platform,
        coefficients: CostCoefficients,
        tile: TileWorkload,
        chunk_counts: OperandPair,
        step_period: Column,
        stall_free_cycles: Column,
    ) -> None:
        k_loop, (first, second) = tile.k_loop, tile.streams
        self._chunk_counts, self._paired_count = chunk_counts, np.minimum(*chunk_counts)
        self._coefficients, self._stall_free_cycles = coefficients, stall_free_cycles
        # An L1 slot is free after its last load, while the cube may still have steps queued.
        slack = step_period - k_loop.load_cycles / k_loop.step_count - platform.load_latency_cycles
        double_buffer_slack = np.maximum(slack - platform.mmad_latency_cycles, 0)
        self._slack_cycles = slack + (tile.l0_slots > 1) * double_buffer_slack
        # Without prefetching, the depth of MTE1's queue limits how far the scalar unit runs ahead.
        entries_per_step = k_loop.load_count / k_loop.step_count + _MTE1_FLAGS_PER_STEP
        max_lead = platform.queue_depth / entries_per_step * step_period
        max_lead = np.where(tile.prefetches, np.inf, max_lead)
        periods = [step_period * k_loop.step_count / count for count in chunk_counts]
        # Copies run in order, so the slots of either operand limit the lead time of both.
        first_lead = np.minimum((first.slot_count - 1) * periods[0], second.slot_count * periods[1])
        second_lead = np.minimum(
            (second.slot_count - 1) * periods[1], first.slot_count * periods[0]
        )
        self._leads = np.minimum(first_lead, max_lead), np.minimum(second_lead, max_lead)
        # Chunks in flight share one stall. A resident operand does not limit their number.
        slots = np.minimum(
            *(
                np.where(stream.copy_fraction < 1, np.inf, stream.slot_count)
                for stream in tile.streams
            )
        )
        self._chunks_in_flight = np.maximum(np.minimum(max_lead / np.minimum(*periods), slots), 1)
        # A slot conflict leaves the conflicting operand with no lead time.
        rates = [stream.copy_fraction * stream.slot_conflict_rate for stream in tile.streams]
        self._conflict_rate = np.maximum(*rates)
        self._conflict_leads = (
            self._leads[0] * (rates[0] < rates[1]),
            self._leads[1] * (rates[1] < rates[0]),
        )

    def estimate_loop(self, copy_cycles: OperandPair, latency_cycles: int) -> OperandPair:
        """Return the cycles of a K loop including stalls, and the stall before its first step.

        `copy_cycles` is the duration of one chunk's copy, for both operands.
        """
        required_leads = [cycles + (latency_cycles - self._slack_cycles) for cycles in copy_cycles]

        def estimate_paired_stall(first_lead: Column, second_lead: Column) -> Column:
            """Estimate the stall in cycles at a step that needs a new chunk of both operands."""
            second_lead = np.minimum(second_lead, first_lead - copy_cycles[0])
            stall = np.maximum(required_leads[0] - first_lead, required_leads[1] - second_lead)
            return np.maximum(stall, 0)

        paired_stall = estimate_paired_stall(*self._leads)
        stalls = self._paired_count * paired_stall
        for count, required, lead in zip(
            self._chunk_counts, required_leads, self._leads, strict=True
        ):
            stalls = stalls + (count - self._paired_count) * np.maximum(required - lead, 0)
        conflict_stall = self._conflict_rate * np.maximum(
            estimate_paired_stall(*self._conflict_leads) - paired_stall, 0
        )
        exposed_stalls = stalls / self._chunks_in_flight * self._coefficients.exposed_stall_fraction
        compute_bound = self._stall_free_cycles + exposed_stalls + conflict_stall
        copy_bound = self._chunk_counts[0] * copy_cycles[0] + self._chunk_counts[1] * copy_cycles[1]
        cycles = np.maximum(compute_bound, copy_bound)
        balance = np.square(np.square(np.minimum(compute_bound, copy_bound) / cycles))
        initial_stall = paired_stall * np.minimum(self._paired_count, 1) + conflict_stall
        return cycles * (1 + self._coefficients.balance_penalty * balance), initial_stall
