#!/usr/bin/env bash
# Sets up, lints and runs every test.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh
scripts/lint.sh
cargo test --locked --no-fail-fast --lib --test cli --test engines
scripts/check-install.sh
