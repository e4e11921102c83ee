# Builds a wheel for each Python, CUDA and processor, and attaches them all to a draft release of the tag.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
        cuda: ["12.8", "13.0"]
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/release ${{ matrix.python }} ${{ matrix.cuda }}
        env:
          PIP_NO_CACHE_DIR: 1 # The disk has no room for a second copy of each PyTorch.
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.python }}-cuda${{ matrix.cuda }}-${{ matrix.runner }}
          path: dist/*.whl

  release:
    if: github.ref_type == 'tag'
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft ./*.whl
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
