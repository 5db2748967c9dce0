# Tests the newest Claude Code and Codex, which change weekly. See docs/versions.md.
name: agents

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  newest:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    # Ubuntu has Chromium only as a snap. The tests need namespaces and mounts.
    container:
      image: rust:1-trixie
      options: --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: tests/run compat latest latest
