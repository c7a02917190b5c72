# Calls .ci/run, which installs its own packages. A hosted runner has no CUDA toolkit, so the CUDA
# module and its simulator are left out.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      full:
        description: Also run the slow stages
        type: boolean
        default: false

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    # Other releases of clang-format and clang-tidy judge the same code differently.
    container: debian:12
    timeout-minutes: 180
    steps:
      # Without git, the checkout is a plain download, and the stages cannot list the project's files.
      - name: Install git
        run: apt-get update && apt-get install -y --no-install-recommends git ca-certificates
      - uses: actions/checkout@v4
      - name: Install micromamba, which fetches PyTorch for the peers stage
        uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: .ci/run --without-cuda ${{ inputs.full && '--full' || '' }}
