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
  wheel:
    name: The wheel with ${{ matrix.extra }} and the ${{ matrix.versions }} versions
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        extra: [cu13, cu12]
        versions: [lowest, newest]
    env:
      EXTRA: ${{ matrix.extra }}
      VERSIONS: ${{ matrix.versions }}
      PYTHON: ${{ matrix.versions == 'lowest' && '3.11' || '3.13' }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: |
          packages=("python=$PYTHON" pip)
          if [[ $EXTRA == cu12 ]]; then packages+=(cuda-nvcc=12.9); fi
          "$CONDA/bin/conda" create --yes --prefix "$RUNNER_TEMP/conda" --override-channels -c conda-forge "${packages[@]}"
      - run: |
          "$CONDA/bin/conda" run --prefix "$RUNNER_TEMP/conda" .ci/wheel "$RUNNER_TEMP/conda/bin/python" "$EXTRA" "$VERSIONS"
