name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sweeps:
    name: Benchmarks and long sweeps
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: requirements-dev.txt
      - run: make nightly

  # conda-forge builds Python against an old glibc, so it lacks calls that other builds have.
  conda:
    name: The wheel under conda-forge's Python
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: |
          "$CONDA/bin/conda" create --yes --prefix "$RUNNER_TEMP/conda" --override-channels -c conda-forge python=3.12 pip
      - run: .ci/wheel "$RUNNER_TEMP/conda/bin/python"
