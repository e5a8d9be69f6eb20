name: tfleash
description: Run terraform and tofu through tfleash, so that a cancelled job saves its state and releases its lock
branding:
  icon: anchor
  color: purple

inputs:
  binary:
    description: Path of a tfleash binary to install. By default it is built from this action's checkout with cargo.
    required: false
    default: ""

outputs:
  path:
    description: Path of the installed tfleash
    value: ${{ steps.install.outputs.path }}

runs:
  using: composite
  steps:
    - id: install
      shell: bash
      env:
        INPUT_BINARY: ${{ inputs.binary }}
      run: '"$GITHUB_ACTION_PATH/packaging/action"'
