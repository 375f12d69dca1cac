"""Export a run in the format of msprof's PipeUtilization.csv for a 910B."""

import math

import numpy as np

from cubesim.platforms.support.file_io import PathLike, to_path, write_atomically
from cubesim.reporting.arguments import validate_result
from cubesim.runtime.result import Result
from cubesim.simulator import PIPE_NAMES, VECTOR_CORE, run_timing

_CUBE_COLUMNS = """
    time(us) total_cycles cube_time(us) cube_ratio mte1_time(us) mte1_ratio mte2_time(us)
    mte2_ratio mte3_time(us) mte3_ratio mte3_active_bw(GB/s) fixpipe_time(us) fixpipe_ratio
    fixpipe_active_bw(GB/s) icache_miss_rate scalar_time(us) scalar_ratio scalar_single_time(us)
    scalar_dual_time(us) scalar_mte1_stall_time(us) scalar_mte2_stall_time(us)
    scalar_mte3_stall_time(us) scalar_cube_stall_time(us) scalar_wait_ib_time(us)
    scalar_wait_time(us)
"""
_VECTOR_COLUMNS = """
    time(us) total_cycles vec_time(us) vec_ratio mte2_time(us) mte2_ratio mte2_active_bw(GB/s)
    mte3_time(us) mte3_ratio mte3_active_bw(GB/s) icache_miss_rate scalar_time(us) scalar_ratio
    scalar_single_time(us) scalar_dual_time(us) scalar_mte2_stall_time(us)
    scalar_mte3_stall_time(us) scalar_stall_by_ub_time(us) scalar_vector_stall_time(us)
    scalar_wait_ib_time(us) scalar_wait_time(us)
"""
COLUMNS = (
    "block_id",
    "sub_block_id",
    *(f"aic_{name}" for name in _CUBE_COLUMNS.split()),
    *(f"aiv_{name}" for name in _VECTOR_COLUMNS.split()),
)
_GB_BYTES = 2**30  # msprof labels this unit GB
_MSPROF_PIPE_NAMES = {"FIXP": "fixpipe", "VECTOR": "vec"}  # the others are only lowercased
_PIPES = {
    _MSPROF_PIPE_NAMES.get(name, name.lower()): PIPE_NAMES.index(name)
    for name in ("CUBE", "MTE1", "MTE2", "MTE3", "FIXP", "VECTOR")
}


def write_pipe_utilization(result: Result, path: PathLike) -> None:
    """Write one CSV row of simulated times per core, with msprof's PipeUtilization columns.

    A column that does not apply to a core, or is not modelled, contains `NA`.

    Args:
        result: The return value of `simulate` or `estimate`.
        path: The output file, which is replaced atomically.

    Raises:
        CubesimError: `result` is not a Result, or `path` cannot be written.
    """
    run = run_timing(validate_result(result).job.get_program(), result.l2)
    core_types = run.layout.cores
    vector_count = core_types.count(VECTOR_CORE)
    cube_count = len(core_types) - vector_count
    # An msprof block is a cube core with its vector cores, or a vector core if there is no cube.
    vector_cores_per_block = math.ceil(vector_count / cube_count) if cube_count else 1
    rows = []
    for core, core_type in enumerate(core_types):
        prefix, block_id, sub_block_id = "aic", core, "cube0"
        if core_type == VECTOR_CORE:
            block_id, vector_index = divmod(core - cube_count, vector_cores_per_block)
            prefix, sub_block_id = "aiv", f"vector{vector_index}"
        cycles = int(run.end_cycles[core])
        metrics = _compute_metrics(run.cores[core], cycles, result.platform.clock_mhz)
        row = {f"{prefix}_{column}": f"{value:.6f}" for column, value in metrics.items()}
        row |= {"block_id": str(block_id), "sub_block_id": sub_block_id}
        rows.append(row | {f"{prefix}_total_cycles": str(cycles)})
    rows.sort(key=lambda row: int(row["block_id"]))
    table = [COLUMNS, *([row.get(column, "NA") for column in COLUMNS] for row in rows)]
    write_atomically(to_path(path), (",".join(cells) + "\n" for cells in table))


def _compute_metrics(core_state: np.void, cycles: int, clock_mhz: float) -> dict[str, float]:
    """Return a superset of the core's columns, by name without the `aic_` or `aiv_` prefix."""
    pipes = core_state["pipes"]
    busy_cycles = {name: pipes["busy_cycles"][pipe] for name, pipe in _PIPES.items()}
    busy_cycles["scalar"] = core_state["scalar_busy_cycles"]
    metrics = {"time(us)": cycles / clock_mhz}
    for name, pipe_cycles in busy_cycles.items():
        metrics[f"{name}_time(us)"] = pipe_cycles / clock_mhz
        metrics[f"{name}_ratio"] = pipe_cycles / max(cycles, 1)
    for name, pipe in _PIPES.items():
        stall_column = f"scalar_{'vector' if name == 'vec' else name}_stall_time(us)"
        metrics[stall_column] = core_state["scalar_stall_cycles"][pipe] / clock_mhz
        if busy_cycles[name]:
            bytes_per_cycle = pipes["transferred_bytes"][pipe] / busy_cycles[name]
            metrics[f"{name}_active_bw(GB/s)"] = bytes_per_cycle * clock_mhz * 1e6 / _GB_BYTES
    return metrics
