"""The prefetcher, on plain iterators."""

import threading
from contextlib import closing

import pytest

from cubesim.simulator.engine.prefetcher import Prefetcher

LENGTH, DEPTH = 300, 2


def test_prefetcher_keeps_order_and_bounds_read_ahead():
    produced_counts = [0, 0, 0]

    def generate(index):
        for item in range(LENGTH):
            produced_counts[index] += 1
            yield item

    streams = [generate(index) for index in range(3)]
    prefetcher = Prefetcher(streams, DEPTH, lambda item: item < LENGTH - 1, lambda _: True)
    with closing(prefetcher):
        for expected in range(LENGTH):
            for index in range(3):
                assert prefetcher.read(index) == expected
                assert produced_counts[index] <= expected + 1 + DEPTH


def test_prefetcher_raises_an_early_error_at_its_read():
    has_failed = threading.Event()

    def fail():
        has_failed.set()
        raise ValueError("stream 1")
        yield

    prefetcher = Prefetcher([iter(range(9)), fail()], DEPTH, lambda _: True, lambda _: True)
    with closing(prefetcher):
        assert prefetcher.read(0) == 0
        assert has_failed.wait(30)
        assert [prefetcher.read(0) for _ in range(8)] == list(range(1, 9))
        with pytest.raises(ValueError, match="stream 1"):
            prefetcher.read(1)


@pytest.mark.parametrize("needs_worker", [False, True])
def test_prefetcher_reads_other_streams_ahead_only_if_it_needs_a_worker(needs_worker):
    has_started = threading.Event()

    def generate_thread():
        has_started.set()
        yield threading.current_thread()

    streams = [iter([None]), generate_thread()]
    with closing(Prefetcher(streams, DEPTH, lambda _: False, lambda _: needs_worker)) as prefetcher:
        prefetcher.read(0)
        assert has_started.wait(30 if needs_worker else 0) == needs_worker
        assert (prefetcher.read(1) is not threading.current_thread()) == needs_worker
