#!/usr/bin/env bash
# Lints, and runs every test that needs no root, Docker, network or engine build.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/lint.sh
# Most of these tests wait for a server, so more run at once than there are cores.
env -u CI REPROLAB_QUICK_TESTS=1 cargo test --locked --workspace --quiet --lib --test cli -- --test-threads "$(($(nproc) * 3))"
