name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    container: python:${{ matrix.python }}-bookworm
    env:
      # The third-party test data is not in this repository.
      ALLOWED_SKIPS: outside data
    steps:
      - uses: actions/checkout@v4
        with:
          # A test runs an earlier release.
          fetch-depth: 0
      - run: git config --global --add safe.directory '*'
      - run: bash .ci/run
