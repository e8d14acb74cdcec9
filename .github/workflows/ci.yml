name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  checks:
    name: Tests and lint
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: requirements-dev.txt
      - name: Install actionlint, which a test runs
        run: |
          "$CONDA/bin/conda" create --yes --prefix "$RUNNER_TEMP/lint" --override-channels -c conda-forge actionlint
          echo "$RUNNER_TEMP/lint/bin" >> "$GITHUB_PATH"
      - run: make test
      - run: make lint
