name: test
on:
  push: {branches: [main]}
  pull_request:
permissions: {contents: read}
jobs:
  test:
    runs-on: ubuntu-24.04
    # Debian, for its ClickHouse, its PgBouncer, its promtool and its Chromium.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v5
      - run: |
          git config --global --add safe.directory "$PWD"
          apt-get update
          apt-get install --yes --no-install-recommends python3-venv chromium chromium-driver
          rustup component add clippy rustfmt
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none}
      - uses: Swatinem/rust-cache@v2
      - run: make lint test demo test-install
      - run: make chaos ARGS='--faults 60'
  e2e:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: make e2e
      - if: failure()
        uses: actions/upload-artifact@v4
        with: {name: e2e-logs, path: e2e/logs}
