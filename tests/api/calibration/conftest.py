import pytest

import cubesim as cs
from tests.support.profile_files import write_profile


@pytest.fixture
def compare_rows(tmp_path):
    """A function that writes its rows as a profile, and returns the comparison."""
    return lambda *rows, **options: cs.compare_profile(
        write_profile(tmp_path / "p.csv", rows), **options
    )
