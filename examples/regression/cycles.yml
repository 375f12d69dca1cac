# Copy to .github/workflows/cycles.yml. requirements.txt pins cubesim, so that only a deliberate
# upgrade can change the timing model, and lists pytest.
name: Cycles

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  NUMBA_CACHE_DIR: ${{ github.workspace }}/.numba
  NUMBA_CPU_NAME: generic # so that one cache serves every kind of runner

jobs:
  cycles:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.15"
          cache: pip
      - name: Keep the compiled simulator between runs
        uses: actions/cache@v4
        with:
          path: .numba
          key: numba-${{ env.pythonLocation }}-${{ hashFiles('requirements.txt') }}
      - run: pip install -r requirements.txt
      - run: cubesim check suite.toml --summary "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        run: pytest --cycles-summary "$GITHUB_STEP_SUMMARY"
