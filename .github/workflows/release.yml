# For each tag such as v0.2.0, drafts a release with the command and the wheel for each platform.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-22.04, platform: x86_64-linux, features: --all-features }
          - { runner: ubuntu-22.04-arm, platform: aarch64-linux, features: --no-default-features }
          - { runner: macos-14, platform: aarch64-macos, features: --no-default-features }
          - { runner: windows-2022, platform: x86_64-windows, features: --no-default-features }
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - if: matrix.platform == 'x86_64-linux'
        run: sudo apt-get update && sudo apt-get install --yes libssl-dev protobuf-compiler
      - name: Build the command, and run its demo
        run: |
          cargo install --locked ${{ matrix.features }} --target-dir target --root command --path cli
          command/bin/veilql demo
          mkdir dist
          tar -czf "dist/veilql-$GITHUB_REF_NAME-${{ matrix.platform }}.tar.gz" LICENSE -C command/bin .
      - name: Build the wheel, and test it
        run: |
          pip install maturin pytest pandas polars
          maturin build --release --out dist
          pip install dist/*.whl
          pytest python/tests/test_frames.py python/tests/test_dbapi.py
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist

  draft:
    needs: build
    runs-on: ubuntu-22.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: |
          sha256sum -- * >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --repo "$GITHUB_REPOSITORY" ./*
        env:
          GH_TOKEN: ${{ github.token }}
