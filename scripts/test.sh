#!/usr/bin/env bash
# Sets up, lints and runs every test.
set -euo pipefail
cd "$(dirname "$0")/.."

tests=(cargo test --locked --workspace --no-fail-fast)
# Setting up mostly waits, so the tests compile beside it. If they can't yet, they do so below.
"${tests[@]}" --lib --test cli --test engines --no-run --quiet &
trap wait EXIT
scripts/setup.sh
wait
scripts/lint.sh
# These often wait for a server, so twice as many run as there are cores.
"${tests[@]}" --lib --test cli -- --test-threads $((2 * $(nproc)))
"${tests[@]}" --test engines
scripts/check-install.sh
