"""The cost model's dimensionless coefficients. `benchmarks/fit_cost_model.py` rewrites them."""

from typing import NamedTuple


class CostCoefficients(NamedTuple):
    """Coefficients for all chips, fitted so that predictions rank simulated tilings well.

    Attributes:
        startup_queueing: The queueing delay / the time for L2 to serve all cores' first chunks.
        startup_overlap: The fraction of a tile's initial stall that the startup time includes.
        gm_contention: The fraction of the cores whose misses queue for GM at the same time.
        sharing_exponent: The miss penalty per core scales as sharing cores ** -exponent.
        miss_overlap: Scales how much of one operand's miss time overlaps the other's.
        exposed_stall_fraction: Of the stalls for chunks, the part that later slack cannot absorb.
        balance_penalty: The relative slowdown when copy time equals compute time.
        unit_flag_overlap_steps: The Mmads that the unit flag overlaps with a tile's Fixpipe.
        gm_stall_fraction: The fraction of GM's busy time for which bursty requests stall a core,
            even if GM is not the bottleneck.
        read_stall_fraction: The same for L2's read path.
        write_stall_fraction: The same for L2's write path.
        exposed_collision_fraction: The fraction of serialized atomic adds to one tile that is on
            the critical path.
        vector_drain_fraction: The fraction of a vector kernel's last tile for which GM is idle.
    """

    startup_queueing: float = 1.3
    startup_overlap: float = 0.065
    gm_contention: float = 0.074
    sharing_exponent: float = 0.57
    miss_overlap: float = 1.4
    exposed_stall_fraction: float = 0.44
    balance_penalty: float = 0.15
    unit_flag_overlap_steps: float = 2.5
    gm_stall_fraction: float = 0.31
    read_stall_fraction: float = 0.13
    write_stall_fraction: float = 0.32
    exposed_collision_fraction: float = 1.0
    vector_drain_fraction: float = 1.0
