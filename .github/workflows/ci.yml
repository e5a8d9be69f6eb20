name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
    inputs:
      tests:
        type: string
        default: test

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # A test builds the last release from the history.
          fetch-depth: 0
      - run: rustup toolchain install 1.95.0 --component rustfmt,clippy && rustup default 1.95.0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # The tests in a container need root.
      - run: sudo env "PATH=$PATH" "HOME=$HOME" .ci/run "$TESTS"
        env:
          TESTS: ${{ inputs.tests || 'test' }}

  # The behaviour tests need Linux.
  macos:
    runs-on: macos-15
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
      - run: cargo test --locked --bins

  action:
    strategy:
      matrix:
        os: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
      - uses: hashicorp/setup-terraform@v3
        with:
          terraform_wrapper: false
      - id: tfleash
        uses: ./
      - name: An apply goes through tfleash
        shell: tfleash -- bash -e {0}
        working-directory: fixtures/modules/quick
        env:
          TFLEASH: ${{ steps.tfleash.outputs.path }}
          TFLEASH_REPORT: ${{ runner.temp }}/report.jsonl
        run: |
          cmp "$(command -v terraform)" "$TFLEASH"
          terraform init -input=false
          terraform apply -input=false -auto-approve
          grep '"apply"' "$TFLEASH_REPORT" | grep -F "$TFLEASH_JOB"
