name: Record baselines

on:
  workflow_dispatch:
    inputs:
      runner:
        description: Label of the self-hosted runner whose hardware changed
        default: gpu
        required: true

permissions:
  contents: read

jobs:
  record:
    runs-on: [self-hosted, linux, "${{ inputs.runner }}"]
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: make gpuperf ARGS="--gpuperf-device=gpu --gpuperf-strict --gpuperf-update --gpuperf-md=build/gpuperf.md"
      - name: Check that the new baselines hold
        run: make gpuperf ARGS="--gpuperf-device=gpu --gpuperf-strict"
      - uses: actions/upload-artifact@v7
        with:
          name: baselines
          path: |
            baselines/
            build/gpuperf.md

  # On a hosted runner, so that the GPU machine never holds a token that can write.
  propose:
    needs: record
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          name: baselines
      - name: Open a pull request
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          cat build/gpuperf.md >> "$GITHUB_STEP_SUMMARY"
          git add baselines
          if git diff --cached --quiet; then
            echo "The baselines still hold."
            exit 0
          fi
          branch="baselines-$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT"
          git switch -c "$branch"
          git -c user.name="github-actions[bot]" -c user.email="41898282+github-actions[bot]@users.noreply.github.com" \
            commit -m "Record baselines after a hardware change"
          git push origin "$branch"
          gh pr create --base "$GITHUB_REF_NAME" --head "$branch" --title "Record baselines" --body-file build/gpuperf.md
