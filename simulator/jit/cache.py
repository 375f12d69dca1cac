"""The disk cache of compiled entry points."""

import hashlib
import pickle
import sys
import warnings
from functools import cache
from pathlib import Path

from numba.core import caching
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys

from cubesim.platforms.support.errors import CubesimWarning
from cubesim.simulator.jit.background import handle_cache_miss
from cubesim.simulator.jit.source_digest import compute_source_digest, has_source_changed

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def enable_disk_cache(dispatcher: Dispatcher) -> None:
    """Cache the compiled code of `dispatcher`, keyed on every source file that its module imports.

    Numba's default key covers one file, so it misses an edit to a callee in another file.
    """
    try:
        dispatcher._cache = _Cache(dispatcher.py_func)
    except RuntimeError:  # Numba found no writable directory
        _warn_of_no_cache()
        return
    # The suffix keeps a release that predates the checksum from opening these files.
    base_name = f"{dispatcher._cache._impl.filename_base}.sha256"
    directory = dispatcher._cache.cache_path
    dispatcher._cache._cache_file = _CacheFile(directory, base_name, dispatcher.py_func.__module__)


class _CacheFile(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Index and data files that start with a checksum, since corrupt object code aborts LLVM.

    The checksum also covers the sources and Numba's version, so a stale file is a cache miss too.
    Concurrent writers can assign one data file name to two keys, so each data file stores its key.
    """

    def __init__(self, directory: str, base_name: str, module: str) -> None:
        super().__init__(directory, base_name, compute_source_digest(module))
        self._module = module

    def save(self, key: object, data: object) -> None:
        if not has_source_changed(self._module):
            super().save(key, (key, data))

    def load(self, key: object) -> object:
        entry = super().load(key)
        return entry[1] if entry and entry[0] == key else None

    def _load_index(self) -> object:
        return self._load_data(self._index_name) or {}

    def _save_index(self, overloads: object) -> None:
        self._save_data(self._index_name, overloads)

    def _load_data(self, name: str) -> object:
        try:
            content = Path(self._data_path(name)).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return pickle.loads(payload) if checksum == self._compute_checksum(payload) else None

    def _save_data(self, name: str, data: object) -> None:
        payload = self._dump(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(self._compute_checksum(payload) + payload)

    def _compute_checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(f"{self._version} {self._source_stamp}".encode() + payload).digest()


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: object, target_context: object) -> object:
        # The base class initializes the compiler and imports SciPy's BLAS, which takes longer
        # than most runs. Code that is already compiled needs only the runtime's symbols.
        rtsys.initialize(target_context)
        if not self.contains(signature, target_context):
            _print_compile_notice()
            handle_cache_miss(self._py_func)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)
        return None

    def contains(self, signature: object, target_context: BaseContext) -> bool:
        key = self._index_key(signature, target_context.codegen())
        return key in self._cache_file._load_index()

    def save_overload(self, signature: object, compile_result: object) -> None:
        try:
            super().save_overload(signature, compile_result)
        except OSError as error:
            _warn_of_failed_write(error.strerror)


@cache
def _warn_of_failed_write(reason: str | None) -> None:
    message = (
        f"cannot write the cache of compiled code ({reason}), so the next process compiles again; "
        "set NUMBA_CACHE_DIR to a writable directory with free space"
    )
    warnings.warn(message, CubesimWarning, stacklevel=1)


@cache
def _warn_of_no_cache() -> None:
    message = (
        "neither cubesim's directory nor the user cache directory is writable, so every process "
        "recompiles the simulator; set NUMBA_CACHE_DIR to a writable directory"
    )
    warnings.warn(message, CubesimWarning, stacklevel=1)


@cache
def _print_compile_notice() -> None:
    if sys.stderr and sys.stderr.isatty():
        print("cubesim is compiling; later runs start from its cache", file=sys.stderr)
