"""A smaller set of GM accesses with the same faults, for tensors that are accessed in tiles."""

import numpy as np

from cubesim.simulator.jit.records import Array

_MIN_BLOCK_COUNT = 4096  # fewer blocks are faster to check as they are


def compress_rows(accesses: Array) -> None:
    """Remove in place the rows of each tensor that have the same accesses as the row before.

    The GmAccess records then have a fault exactly if they had one, but at another byte.
    """
    if accesses["blocks"].sum() < _MIN_BLOCK_COUNT:
        return
    for tensor in set(accesses["tensor"][accesses["blocks"] > 1].tolist()):
        _compress_tensor_rows(accesses, np.flatnonzero(accesses["tensor"] == tensor))


def _compress_tensor_rows(accesses: Array, indices: Array) -> None:
    """Do nothing unless each access is contiguous, or a rectangle at one common row pitch."""
    fields = ("start_byte", "block_bytes", "blocks", "pitch_bytes", "repeat_count")
    starts, block_bytes, blocks, pitches, repeat_counts = (
        accesses[name][indices] for name in fields
    )
    is_strided, pitch = blocks > 1, pitches[blocks.argmax()]
    if pitch < 1 or min(blocks.min(), block_bytes.min()) < 1 or repeat_counts.max() > 1:
        return
    first_rows, columns = np.divmod(starts, pitch)
    if (is_strided & ((pitches != pitch) | (columns + block_bytes > pitch))).any():
        return
    last_rows = first_rows + blocks - 1 + (columns + block_bytes - 1) // pitch
    # Every row at which the set of accesses can change.
    kept_rows = np.unique([first_rows, first_rows + 1, last_rows, last_rows + 1])
    first_ranks, last_ranks = kept_rows.searchsorted([first_rows, last_rows])
    removed_row_counts = (last_rows - first_rows) - (last_ranks - first_ranks)
    accesses["start_byte"][indices] = first_ranks * pitch + columns
    accesses["blocks"][indices] = blocks - is_strided * removed_row_counts
    accesses["block_bytes"][indices] = block_bytes - ~is_strided * removed_row_counts * pitch
