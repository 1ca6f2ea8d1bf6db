name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_call:

permissions:
  contents: read

jobs:
  run:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        node: [20, 22, 24, 26]
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade tests build the last release from the history.
          fetch-depth: 0
      - uses: actions/setup-node@v4
        with:
          node-version: ${{ matrix.node }}
      - uses: actions/setup-go@v5
        with:
          go-version: stable
          cache: false
      - uses: mamba-org/setup-micromamba@v2
      - name: Make the runner like Debian
        # Docker's containerd conflicts with the one that .ci/run installs, and bubblewrap needs user namespaces.
        run: |
          sudo apt-get remove -y -qq containerd.io
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Test, in full each night and for a release
        run: .ci/run ${{ (github.event_name == 'schedule' || github.ref_type == 'tag') && '--full' || '' }}
        env:
          CHROMIUM_PROGRAM: /usr/bin/google-chrome
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: test-results-node-${{ matrix.node }}
          path: test-results
