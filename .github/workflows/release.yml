# Builds a wheel for each row, and attaches them all to a draft release of the tag.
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
        python: ["3.10", "3.11", "3.12", "3.13"]
        # The CUDA of each is that of `pip install torch`.
        target:
          - { torch: "2.6", cuda: "12.4", arch: x86_64 }
          - { torch: "2.7", cuda: "12.6", arch: x86_64 }
          - { torch: "2.8", cuda: "12.8", arch: x86_64 }
          - { torch: "2.9", cuda: "12.8", arch: x86_64 }
          - { torch: "2.10", cuda: "12.8", arch: x86_64 }
          - { torch: "2.11", cuda: "13.0", arch: x86_64 }
          - { torch: "2.12", cuda: "13.0", arch: x86_64 }
          - { torch: "2.13", cuda: "13.0", arch: x86_64 }
          - { torch: "2.14", cuda: "13.0", arch: x86_64 }
          - { torch: "2.14", cuda: "13.0", arch: aarch64 }
    runs-on: ${{ matrix.target.arch == 'aarch64' && 'ubuntu-24.04-arm' || 'ubuntu-24.04' }}
    container: almalinux:8 # Its glibc, 2.28, is as old as PyTorch's own wheels allow.
    steps:
      - run: dnf install -y bzip2 findutils gcc-toolset-13-gcc-c++ tar which
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: wheel
          create-args: >-
            --channel conda-forge python=${{ matrix.python }} pip
            cuda-version=${{ matrix.target.cuda }} cuda-nvcc-impl cuda-cudart-dev cuda-cccl
      - name: Build
        shell: bash -leo pipefail {0}
        run: |
          source /opt/rh/gcc-toolset-13/enable
          pip install --no-cache-dir "torch==${{ matrix.target.torch }}.*"
          MAX_JOBS=$(nproc) scripts/wheel
      - name: Check
        shell: bash -leo pipefail {0}
        run: pip install dist/*.whl && cd / && python -m pointops
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.python }}-torch${{ matrix.target.torch }}-${{ matrix.target.arch }}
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
