name: reprolab
description: Gate a build of llama.cpp, vLLM or Ollama with `reprolab compare` or `reprolab run`.
inputs:
  command:
    description: compare or run
    default: compare
  args:
    description: Its arguments, quoted as in a shell. Variables and globs are not expanded.
    required: true
  wheel:
    description: The path or URL of reprolab's wheel. Without one, it is built from this action's source, with cargo.
    default: ""
  artifact:
    description: The name under which the reports and bundles are kept.
    default: reprolab
outputs:
  exit-code:
    description: 0 as expected, 1 not as expected, 2 bad input, 3 the lab failed, 4 inconclusive
    value: ${{ steps.gate.outputs.exit-code }}
  folder:
    description: Where the reports and bundles are
    value: ${{ steps.gate.outputs.folder }}
runs:
  using: composite
  steps:
    - id: gate
      shell: bash
      # Inputs go through variables, so that none is read as a script.
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_WHEEL: ${{ inputs.wheel }}
      run: |
        venv=$(mktemp -d -p "$RUNNER_TEMP")
        python3 -m venv "$venv"
        "$venv/bin/pip" install --quiet -- "${INPUT_WHEEL:-$GITHUB_ACTION_PATH}"
        REPROLAB=$venv/bin/reprolab exec bash "$GITHUB_ACTION_PATH/scripts/action.sh"
    - if: ${{ always() && steps.gate.outputs.folder }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.gate.outputs.folder }}
