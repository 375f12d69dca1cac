"""Every script in examples/, and every Python block of the README and the docs, runs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PYTHON_BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
TORCH_IMPORT = re.compile(r"^ *(lazy )?(import|from) torch\b", re.MULTILINE)


def run_python(working_directory, *arguments, **environment):
    process = subprocess.run(
        [sys.executable, *arguments],
        cwd=working_directory,
        env=os.environ | {"MPLBACKEND": "agg"} | environment,
        capture_output=True,
        text=True,
        timeout=600,  # enough to compile everything
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def extract_script(page, include_torch=False):
    """Join the page's Python blocks into one script that preserves their line numbers."""
    text, lines = page.read_text(), []
    for block in PYTHON_BLOCK.finditer(text):
        if TORCH_IMPORT.search(block[2]) and not include_torch:
            continue
        lines += [""] * (text.count("\n", 0, block.start(2)) - len(lines))
        lines += [line.removeprefix(block[1]) for line in block[2].splitlines()]
    return "\n".join(lines)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_runs_and_prints(script, tmp_path):
    assert run_python(tmp_path, script)


@pytest.mark.parametrize("page", list(filter(extract_script, PAGES)), ids=lambda path: path.name)
def test_page_code_runs(page, tmp_path):
    script = tmp_path / f"{page.stem}_md.py"
    script.write_text(extract_script(page))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    run_python(tmp_path, script)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if TORCH_IMPORT.search(extract_script(page, include_torch=True))],
    ids=lambda path: path.name,
)
@pytest.mark.torch
def test_page_runs_with_its_torch_blocks(page, tmp_path):
    pytest.importorskip("torch")
    script = tmp_path / f"{page.stem}_md.py"
    script.write_text(extract_script(page, include_torch=True))
    run_python(tmp_path, script)


def test_page_script_omits_only_torch_blocks(tmp_path):
    page = tmp_path / "page.md"
    blocks = ["a = 1", "import torch\nb = 2", "from torch import nn", "c = 3  # import torch"]
    page.write_text("".join(f"```python\n{block}\n```\n" for block in blocks))
    assert list(filter(None, extract_script(page).splitlines())) == [blocks[0], blocks[3]]


def test_regression_example_records_then_passes(tmp_path):
    shutil.copytree(ROOT / "examples/regression", tmp_path, dirs_exist_ok=True)
    check = ("-m", "cubesim", "check", "suite.toml")
    assert "3 added" in run_python(tmp_path, *check, "--update")
    assert "3 passed" in run_python(tmp_path, *check)
    plugin = ("-m", "pytest", "-p", "cubesim.regression.plugin", "--update-cycles")
    assert "3 added" in run_python(tmp_path, *plugin, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
