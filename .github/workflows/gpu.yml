name: GPU gate

# No pull_request trigger: only those who may push here can start code on the GPU runner. To gate a
# fork's change, review it and push it to a branch. docs/guides/ci.md has the repository settings this needs.
on:
  push:
    branches: ["**"]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: gpu-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: make .venv/ready
      - uses: ./
        with:
          python: .venv/bin/python
          extras: none
          name: gpu
          # A push has no description in which to accept a slowdown, and this gate is to show drift too.
          base: none
          args: kernels --gpuperf-device=gpu --gpuperf-strict
      - name: Run the plugin's own GPU tests
        if: ${{ !cancelled() }}
        run: make test ARGS="-m gpu"
