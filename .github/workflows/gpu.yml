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
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Gate the kernels
        run: >-
          make gpuperf
          ARGS="--gpuperf-device=gpu --gpuperf-strict --gpuperf-md=build/gpuperf.md --gpuperf-json=build/gpuperf.json
          --gpuperf-html=build/gpuperf.html"
      - name: Show the report
        if: ${{ !cancelled() && hashFiles('build/gpuperf.md') != '' }}
        run: cat build/gpuperf.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gpuperf-report
          path: build/gpuperf.*
      - name: Run the plugin's own GPU tests
        if: ${{ !cancelled() }}
        run: make test ARGS="-m gpu"
