"""Row compression, against the accesses of each byte."""

import numpy as np

from cubesim.simulator.checks import row_compression
from cubesim.simulator.checks.state import GmAccess
from cubesim.simulator.jit.records import allocate_records

PITCH, ROW_COUNT, ACCESS_COUNT = 8, 60, 5


def collect_overlap_sets(accesses):
    """Return every set of access indices that is exactly those of some byte."""
    indices_by_byte = {}
    for index, access in enumerate(accesses):
        for block in range(access["blocks"]):
            start = access["start_byte"] + block * access["pitch_bytes"]
            for byte in range(start, start + access["block_bytes"]):
                indices_by_byte.setdefault(byte, []).append(index)
    return set(map(tuple, indices_by_byte.values()))


def test_compress_rows_preserves_overlaps(monkeypatch):
    monkeypatch.setattr(row_compression, "_MIN_BLOCK_COUNT", 0)
    rng, compressed_count = np.random.default_rng(0), 0
    for _ in range(200):
        accesses = allocate_records(GmAccess, ACCESS_COUNT)
        starts = accesses["start_byte"] = rng.integers(0, PITCH * ROW_COUNT, ACCESS_COUNT)
        is_strided, is_irregular = rng.random((2, ACCESS_COUNT)) < [[0.7], [0.05]]
        max_bytes = np.where(is_strided & ~is_irregular, PITCH - starts % PITCH, 200)
        accesses["block_bytes"] = rng.integers(1, max_bytes + 1)
        accesses["blocks"] = np.where(is_strided, rng.integers(2, ROW_COUNT, ACCESS_COUNT), 1)
        accesses["pitch_bytes"] = PITCH + (rng.random(ACCESS_COUNT) < 0.05)
        expected, block_count = collect_overlap_sets(accesses), accesses["blocks"].sum()
        row_compression.compress_rows(accesses)
        assert collect_overlap_sets(accesses) == expected
        compressed_count += accesses["blocks"].sum() < block_count
    assert compressed_count > 100
