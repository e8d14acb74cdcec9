name: No-GPU gate

on:
  push:
    branches: [main]
  pull_request:
    types: [opened, synchronize, reopened, edited]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: requirements-dev.txt
      - run: make .venv/ready
      - uses: ./
        with:
          python: .venv/bin/python
          extras: none
          name: no-gpu
          # What a pull request has accepted is not judged again once it is merged.
          base: ${{ github.event_name != 'pull_request' && 'none' || '' }}
          args: kernels --gpuperf-device=cpu --gpuperf-strict -n 2
