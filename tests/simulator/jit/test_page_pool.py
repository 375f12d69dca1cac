"""The reuse of memory between runs."""

from cubesim.simulator.jit.records import allocate_records
from cubesim.simulator.timing.state import CacheLine

LINE_COUNT = 100_000


def test_allocate_records_zeroes_reused_memory():
    lines = allocate_records(CacheLine, LINE_COUNT)
    lines["tag"], address = 7, lines.ctypes.data
    del lines
    lines = allocate_records(CacheLine, LINE_COUNT)
    assert lines.ctypes.data == address
    assert not lines["tag"].any()


def test_allocate_records_does_not_reuse_the_memory_of_a_live_view():
    tags = allocate_records(CacheLine, LINE_COUNT)["tag"][10:]
    tags[:] = 7
    allocate_records(CacheLine, LINE_COUNT)["tag"] = 9
    assert (tags == 7).all()
