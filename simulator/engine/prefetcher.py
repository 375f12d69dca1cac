"""Read-ahead of the cores' streams on a worker thread."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence


class Prefetcher[T]:
    """Advances independent iterators ahead of their one consumer, which helps instead of waiting.

    The consumer sees each iterator's items and exception at the same reads as without a worker. The
    worker starts at the first item for which `needs_worker` is true, and `close` stops it.

    Args:
        streams: The iterators. Each is advanced by one thread at a time.
        depth: The maximum number of unread items per iterator.
        allows_read_ahead: Returns whether the items after the given one may be produced early.
        needs_worker: Returns whether an item shows enough remaining work to repay a thread.
    """

    def __init__(
        self,
        streams: Sequence[Iterator[T]],
        depth: int,
        allows_read_ahead: Callable[[T], bool],
        needs_worker: Callable[[T], bool],
    ) -> None:
        self._streams, self._depth, self._allows_read_ahead = streams, depth, allows_read_ahead
        self._needs_worker = needs_worker
        self._unread_items: list[deque[T | Exception]] = [deque() for _ in streams]
        self._pending_indices = dict.fromkeys(range(len(streams)))  # an ordered set
        self._busy_indices: set[int] = set()
        self._paused_indices: set[int] = set()
        self._condition = threading.Condition(threading.Lock())
        self._is_closed = False
        self._worker: threading.Thread | None = None

    def close(self) -> None:
        """Make the worker exit after its current item."""
        with self._condition:
            self._is_closed = True
            self._condition.notify()

    def read(self, index: int) -> T:
        """Return the next item of stream `index`, or raise its exception."""
        if self._worker is None:
            return self._read_without_worker(index)
        items = self._unread_items[index]
        with self._condition:
            while not items:
                if index in self._busy_indices:
                    self._produce_pending_item()
                else:
                    self._produce_item(index)
            item = items.popleft()
            self._schedule(index)
        if isinstance(item, Exception):
            raise item
        return item

    def _read_without_worker(self, index: int) -> T:
        item = next(self._streams[index])
        if not self._allows_read_ahead(item):
            self._pending_indices.pop(index, None)
            self._paused_indices.add(index)
        elif index in self._pending_indices:  # after the streams that have no item yet
            self._pending_indices[index] = self._pending_indices.pop(index)
        if self._pending_indices and self._needs_worker(item):
            self._worker = threading.Thread(target=self._run_worker, name="cubesim-prefetcher")
            self._worker.start()
        return item

    def _run_worker(self) -> None:
        with self._condition:
            while not self._is_closed:
                self._produce_pending_item()

    def _produce_pending_item(self) -> None:
        """Produce the item that has been pending longest, or wait for the other thread."""
        if self._pending_indices:
            self._produce_item(next(iter(self._pending_indices)))
        else:
            self._condition.wait()

    def _produce_item(self, index: int) -> None:
        self._pending_indices.pop(index, None)
        self._busy_indices.add(index)
        item: T | Exception
        try:
            self._condition.release()
            item = next(self._streams[index])
        except Exception as error:
            item = error
        finally:
            self._condition.acquire()
        self._busy_indices.remove(index)
        self._unread_items[index].append(item)
        if isinstance(item, Exception) or not self._allows_read_ahead(item):
            self._paused_indices.add(index)
        self._schedule(index)

    def _schedule(self, index: int) -> None:
        is_idle = index not in self._busy_indices and index not in self._paused_indices
        if is_idle and len(self._unread_items[index]) < self._depth:
            self._pending_indices[index] = None
        self._condition.notify()
