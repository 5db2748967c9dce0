# Attaches the static archives to a draft release for each tag. See docs/install.md.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check that the tag names the version
        run: test "$GITHUB_REF_NAME" = "v$(packaging/version stable)"
      - name: Build
        run: |
          rustup toolchain install stable --profile minimal
          RUSTUP_TOOLCHAIN=stable packaging/build-archive target/archive
      - name: Check that the programs start
        run: |
          tar -C "$RUNNER_TEMP" -xf target/archive/*.tar.gz
          for program in "$RUNNER_TEMP"/ccbridge-*-linux/ccbridge*; do "$program" --version; done
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/archive/*.tar.gz
          if-no-files-found: error

  # A job of its own, so that no crate's build script runs with the right to write.
  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum -- *.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag ./*.tar.gz SHA256SUMS
