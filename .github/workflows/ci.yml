name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the version comes from the tags
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - name: Allow the user namespace in which Delve runs
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Check and test
        run: sudo env "PATH=$PATH" CI=true .ci/run
      - name: Package
        run: packaging/build
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist/
