#!/usr/bin/env bash
# Sets up, lints and runs every test.
set -euo pipefail
cd "$(dirname "$0")/.."

tests=(cargo test --locked --workspace --no-fail-fast --lib --test cli --test engines)
# Setting up mostly waits, so the tests compile beside it. If they can't yet, they do so below.
"${tests[@]}" --no-run --quiet &
trap wait EXIT
scripts/setup.sh
wait
scripts/lint.sh
"${tests[@]}"
scripts/check-install.sh
