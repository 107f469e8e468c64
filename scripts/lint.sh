#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")/.."

linters=${XDG_CACHE_HOME:-$HOME/.cache}/reprolab-tests/linters
if [ ! -x "$linters/bin/ruff" ]; then
    PIP_USER=0 python3 -m pip install --quiet --upgrade --target "$linters" ruff==0.17.8 mypy==2.5.0
fi

cargo fmt --all --check
cargo clippy --locked --workspace --all-targets --test engines -- -D warnings
"$linters/bin/ruff" check .
"$linters/bin/ruff" format --check .
find crates labs scenarios benches -name '*.py' -print0 |
    PYTHONPATH=$linters xargs -0 python3 -m mypy --strict --ignore-missing-imports --no-site-packages
