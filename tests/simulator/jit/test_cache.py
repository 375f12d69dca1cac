"""The cache of compiled code, on a copy of the sources with one small entry point."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core import caching

from cubesim import CubesimWarning
from cubesim.platforms.support.integer_math import ceil_div
from cubesim.simulator.jit import cache, decorators
from tests.support.terminal import Terminal

ROOT = Path(__file__).parents[3]
CALLEE = """
from cubesim.simulator.jit.decorators import jitable

@jitable
def cost(size):
    return size + {}
"""
CALLER = """
from cubesim.simulator.callee import cost
from cubesim.simulator.jit.decorators import jit_entry_point

@jit_entry_point
def cycles(size):
    return 2 * cost(size)
"""
PROBE = """
from cubesim.kernels.caller import cycles
print(cycles(10), "compiled" if cycles.stats.cache_misses else "cached")
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    package = tmp_path / "cubesim"
    for layer in ("platforms", "simulator"):
        shutil.copytree(ROOT / layer, package / layer, ignore=shutil.ignore_patterns("__pycache__"))
    for layer in ("kernels", "tiling"):
        (package / layer).mkdir()
    for name, text in {
        "__init__.py": "",
        "kernels/__init__.py": "",
        "tiling/__init__.py": "",
        "kernels/caller.py": CALLER,
        "simulator/callee.py": CALLEE.format(1),
    }.items():
        (package / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return package


def run_python(source=PROBE):
    command = [sys.executable, "-c", source]
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True).strip()


def test_cache_is_invalidated_by_callee_in_other_layer(package):
    assert [run_python(), run_python()] == ["22 compiled", "22 cached"]
    callee = package / "simulator/callee.py"
    original_status = callee.stat()
    callee.write_text(CALLEE.format(2))
    os.utime(callee, ns=(original_status.st_atime_ns, original_status.st_mtime_ns))
    assert run_python() == "24 compiled"


def test_cache_survives_new_file_times_and_edit_of_unimported_module(package):
    run_python()
    for path in package.rglob("*.py"):
        path.write_bytes(path.read_bytes())
    with (package / "simulator/engine/pipes.py").open("a") as file:
        file.write("# edited\n")
    assert run_python() == "22 cached"


@pytest.mark.skipif(os.process_cpu_count() == 1, reason="one CPU starts no child process")
def test_registered_entry_point_is_compiled_by_child_process(package):
    decorator = "@compile_in_background(lambda: (0,))\n@jit_entry_point"
    source = CALLER.replace("@jit_entry_point", decorator)
    import_line = "from cubesim.simulator.jit.background import compile_in_background"
    (package / "kernels/caller.py").write_text(import_line + source)
    assert run_python() == "22 cached"


def test_cache_ignores_code_imported_before_edit(package):
    edit = f"open(callee.__file__, 'w').write({CALLEE.format(2)!r})"
    assert run_python(f"from cubesim.simulator import callee\n{edit}{PROBE}") == "22 compiled"
    assert run_python() == "24 compiled"


def test_cache_ignores_stale_data_file_with_new_index(package, tmp_path):
    run_python()
    (data_file,) = tmp_path.rglob("*.nbc")
    stale_content = data_file.read_bytes()
    (package / "simulator/callee.py").write_text(CALLEE.format(2))
    run_python()
    data_file.write_bytes(stale_content)
    assert run_python() == "24 compiled"


def test_cache_supports_concurrent_writers(package):
    """The processes compile signatures in different orders, so their file numbers differ."""
    source = "from cubesim.kernels.caller import cycles\nprint(sorted(map(cycles, {})))"
    children = [
        subprocess.Popen(
            [sys.executable, "-c", source.format(sizes)], stdout=subprocess.PIPE, text=True
        )
        for sizes in ([10, 0.25], [0.25, 10], [10, 0.25])
    ]
    outputs = [child.communicate()[0].strip() for child in children]
    assert {*outputs, run_python(source.format([10, 0.25]))} == {"[2.5, 22]"}


def test_compile_notice_appears_only_on_cache_miss(package):
    for notice_count in (1, 0):
        with Terminal(PROBE) as terminal:
            assert terminal.read_to_end().count("cubesim is compiling") == notice_count


CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "overwritten": lambda content: content.replace(b"numba", b"nUmba"),
    "object code": lambda content: content.replace(b"\x7fELF", bytes(4)),  # still a valid pickle
}


@pytest.mark.parametrize(
    ("suffix", "corruption"),
    [
        *(("nbi", name) for name in ("empty", "truncated", "overwritten")),
        *(("nbc", name) for name in ("empty", "truncated", "object code")),
    ],
)
def test_cache_replaces_a_corrupt_file(package, tmp_path, suffix, corruption):
    run_python()
    (path,) = tmp_path.rglob(f"*.{suffix}")
    content = path.read_bytes()
    if (corrupted := CORRUPTIONS[corruption](content)) == content:
        pytest.skip("this host's object code is not ELF")
    path.write_bytes(corrupted)
    assert [run_python(), run_python()] == ["22 compiled", "22 cached"]


def test_cache_write_failure_warns_and_continues(package, tmp_path):
    output = run_python(
        f"import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (64, 64)){PROBE}"
    )
    assert "cannot write the cache of compiled code (File too large)" in output
    assert output.endswith("22 compiled")
    assert not list(tmp_path.rglob("*.tmp.*"))


def test_entry_point_compiles_without_writable_cache(monkeypatch):
    monkeypatch.setattr(caching.CompileResultCacheImpl, "_locator_classes", [])
    cache._warn_of_no_cache.cache_clear()
    with pytest.warns(CubesimWarning, match="NUMBA_CACHE_DIR"):
        assert decorators.jit_entry_point(ceil_div)(7, 2) == 4
