# The public recordings are not part of the repository, so the tests that need them are skipped here.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      # Packages and the network namespace need root. A cached copy of torch would fill the disk.
      - name: Lint and test
        run: sudo env "PATH=$PATH" PIP_NO_CACHE_DIR=1 .ci/run
