name: pytest-gpuperf
description: Fails a pull request that makes a GPU kernel wrong or slower than on its base

inputs:
  args:
    description: More arguments for pytest, such as a test folder or --gpuperf-strict
  base:
    description: The revision to judge against, or `none` for the checkout's own baselines. By default, the pull request's base
  setup:
    description: A shell command that prepares the base, if it has to be built aside
  accept:
    description: Patterns of the tests whose slowdowns are let through, one a line
  python:
    description: The interpreter that has the project's packages
    default: python
  extras:
    description: The plugin's extras to install, or `none` if the plugin is installed already
    default: cu13
  working-directory:
    description: Where pytest starts
    default: .
  name:
    description: Tells this job's comment, artifact and cache from those of the workflow's other jobs
    default: gpuperf
  comment:
    description: Whether to keep the report in a comment on the pull request
    default: "true"
  token:
    description: For fetching the base, and for the comment
    default: ${{ github.token }}

# Inputs reach the scripts only as variables, so no text is ever read as shell code.
runs:
  using: composite
  steps:
    - name: Install the plugin
      if: inputs.extras != 'none'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ inputs.python }}
        EXTRAS: ${{ inputs.extras }}
      run: |
        "$PYTHON" -m pip install --quiet "${GITHUB_ACTION_PATH}[$EXTRAS]"

    - name: Restore compiled code and built bases
      id: cache
      uses: actions/cache/restore@v6
      with:
        # A base that was built under one choice of Triton's autotuner must meet the same choice again.
        path: |
          ~/.cache/pytest-gpuperf
          ~/.triton/cache/*/*.autotune.json
        key: gpuperf-${{ inputs.name }}-${{ runner.arch }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: gpuperf-${{ inputs.name }}-${{ runner.arch }}-

    - name: Gate the kernels
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ inputs.python }}
        GPUPERF_INPUT_ARGS: ${{ inputs.args }}
        GPUPERF_INPUT_BASE: ${{ inputs.base }}
        GPUPERF_INPUT_SETUP: ${{ inputs.setup }}
        GPUPERF_INPUT_ACCEPT: ${{ inputs.accept }}
        GPUPERF_INPUT_TOKEN: ${{ inputs.token }}
      run: |
        "$PYTHON" -P -m pytest_gpuperf.action gate

    # Also after a regression, so that the next push finds its base built.
    - name: Save the cache
      if: ${{ !cancelled() && steps.cache.outputs.cache-primary-key }}
      uses: actions/cache/save@v6
      with:
        path: |
          ~/.cache/pytest-gpuperf
          ~/.triton/cache/*/*.autotune.json
        key: ${{ steps.cache.outputs.cache-primary-key }}

    - name: Upload the reports
      if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.name }}
        path: ${{ runner.temp }}/gpuperf-reports
        if-no-files-found: ignore
        overwrite: true

    - name: Write the summary and the comment
      if: ${{ !cancelled() }}
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ inputs.python }}
        GPUPERF_INPUT_NAME: ${{ inputs.name }}
        GPUPERF_INPUT_COMMENT: ${{ inputs.comment }}
        GPUPERF_INPUT_TOKEN: ${{ inputs.token }}
      run: |
        "$PYTHON" -P -m pytest_gpuperf.action publish
