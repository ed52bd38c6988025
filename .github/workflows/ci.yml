name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  CARGO_INCREMENTAL: "0"
  E2E_CHROMIUM: google-chrome
  RUSTUP_TOOLCHAIN: "1.95.0"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - uses: Swatinem/rust-cache@v2
      - run: sudo apt-get update && sudo apt-get install -y pgbouncer postgresql
      - run: cargo fmt --all --check
      - run: shellcheck .ci/run bench/run e2e/run
      - run: npm ci && npm run lint
      - run: cargo clippy --workspace --locked --all-targets -- -D warnings
      - run: cargo clippy --workspace --locked --test e2e -- -D warnings
      - run: cargo test --workspace
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # The reference implementation's recordings are not ours to publish, so conformance::recordings is left out.
      - run: e2e/run dev postgres browser conformance::{edge,identity,networks}

  cluster:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: Swatinem/rust-cache@v2
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - uses: helm/kind-action@v1
        with:
          install_only: true
      - run: sudo apt-get update && sudo apt-get install -y prometheus
      - run: helm lint --strict charts/nebula-mesh
      - run: e2e/run cluster
