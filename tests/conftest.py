import os
from pathlib import Path

from hypothesis import HealthCheck, settings

os.environ.setdefault("CUBESIM_CACHE_DIR", str(Path(__file__).parents[1] / "build" / "cache"))

# Seeded, so that a failure repeats. The first example also pays for compiling.
_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("seeded", derandomize=True, max_examples=150, **_COMMON)
settings.register_profile("long", max_examples=3000, **_COMMON)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))
