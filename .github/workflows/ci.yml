name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    container:
      image: python:3.15-bookworm # Debian 12; setup-python's builds need a newer glibc
      options: --privileged # for the tests' own namespaces
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - run: .ci/run

  install:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15, macos-15-intel]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - name: Set up as the README says
        run: |
          packaging/setup.sh --gui
          echo "$HOME/.local/bin" >>"$GITHUB_PATH"
      - name: Follow a session through the socket
        run: tests/smoke.sh
      - name: Let launchd bring a killed daemon back
        if: runner.os == 'macOS'
        run: |
          irrlicht install --yes
          first=$(irrlicht rpc daemon.status | jq .pid)
          kill -9 "$first"
          sleep 20
          test "$(irrlicht rpc daemon.status | jq .pid)" -ne "$first"
      - name: Open the popover
        if: runner.os == 'macOS'
        run: |
          mkdir -p dist
          irrlicht popover
          sleep 10
          screencapture -x dist/popover.png
          irrlicht doctor
          irrlicht uninstall --yes
      - name: Build the macOS package
        if: ${{ !cancelled() && runner.os == 'macOS' }}
        run: |
          brew install uv librsvg
          packaging/macos/build-pkg.sh
      - name: Run the tests
        if: ${{ !cancelled() && runner.os == 'macOS' }}
        run: tests/run
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() && runner.os == 'macOS' }}
        with:
          name: ${{ matrix.os }}
          path: dist/*.*
