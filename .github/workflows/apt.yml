# Publishes main to the beta suite and each tag to the stable one. See docs/install.md.
name: apt

on:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

env:
  SUITE: ${{ github.ref_type == 'tag' && 'stable' || 'beta' }}

defaults:
  run:
    shell: bash

jobs:
  build:
    runs-on: ubuntu-latest
    # The package needs the glibc that it was built on, so this is the oldest Debian it should run on.
    container: rust:1-bookworm
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # a beta's version counts commits
          persist-credentials: false
      - name: Check that the tag names the version
        if: github.ref_type == 'tag'
        run: diff <(echo "$GITHUB_REF_NAME") <(echo "v$(packaging/version stable)")
      - name: Build
        run: |
          apt-get update
          apt-get install -y --no-install-recommends build-essential debhelper jq lintian
          git config --global --add safe.directory "$PWD" # the runner's user owns it
          packaging/build-deb "$SUITE" target/deb
          lintian --fail-on error,warning target/deb/*.changes
      - uses: actions/upload-artifact@v4
        with:
          name: deb
          path: target/deb/*.deb
          if-no-files-found: error

  # A job of its own, so that no crate's build script runs beside the key.
  publish:
    needs: build
    if: vars.APT_KEY != ''
    runs-on: ubuntu-latest
    concurrency: apt
    permissions:
      actions: write
      contents: write
    environment: apt
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: deb
          path: deb
      - name: Update the repository, which the branch apt keeps between runs
        env:
          APT_KEY: ${{ vars.APT_KEY }}
          APT_SECRET_KEY: ${{ secrets.APT_SECRET_KEY }}
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends apt-utils
          mkdir site
          published=$(git ls-remote origin refs/heads/apt)
          if [ -n "$published" ]; then
            git fetch origin refs/heads/apt
            git archive FETCH_HEAD | tar -x -C site
          fi
          GNUPGHOME=$(mktemp -d)
          export GNUPGHOME
          trap 'rm -rf "$GNUPGHOME"' EXIT
          gpg --batch --import <<<"$APT_SECRET_KEY"
          packaging/apt-repo site "$APT_KEY" "$SUITE" deb/*.deb
          # One commit with no parent, so that old packages do not pile up in every clone.
          git --work-tree=site add --all --force
          commit=$(git -c user.name="ccbridge maintainers" -c user.email=maintainers@ccbridge.invalid \
            commit-tree -m "Publish $GITHUB_REF_NAME to $SUITE" "$(git write-tree)")
          git push --force origin "$commit:refs/heads/apt"
      # Pages ignores a deployment from a tag whose commit it has already deployed from main.
      - name: Have it deployed from main
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh workflow run pages.yml --ref main
