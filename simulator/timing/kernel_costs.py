"""Closed-form costs of a complete kernel: launch overhead and the roofline's bandwidth bound."""

from cubesim.platforms.platform import Platform


def compute_launch_us(platform: Platform, core_count: int, cube_core_count: int) -> float:
    """Return the launch overhead in microseconds. `cube_core_count` is 0 if there is no Mmad."""
    base_us = platform.launch_us + platform.launch_us_per_core * core_count
    cube_us = platform.cube_launch_us + platform.cube_launch_us_per_core * cube_core_count
    return base_us + (cube_us if cube_core_count else 0)


def compute_bandwidth_cycles(
    platform: Platform, read_bytes: int, written_bytes: int, is_l2_warm: bool
) -> float:
    """Return the lower bound on cycles that GM and L2 bandwidth impose on the given traffic.

    GM traffic excludes the dirty bytes that can remain in L2 and, after a warm start, one L2
    capacity of preloaded bytes.
    """
    cached_bytes = min(written_bytes, platform.write_back_bytes)
    cached_bytes += platform.l2_bytes if is_l2_warm else 0
    return max(
        (read_bytes + written_bytes - cached_bytes) / platform.gm_bytes_per_cycle,
        read_bytes / platform.l2_bytes_per_cycle,
        written_bytes / platform.l2_write_bytes_per_cycle,
    )
