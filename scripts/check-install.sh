#!/usr/bin/env bash
# Makes the wheel from a copy of the tracked files, installs it, and runs the main jobs outside the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
target=${CARGO_TARGET_DIR:-$PWD/target}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

mkdir "$scratch/source"
# With new modification times, Cargo takes nothing that the checkout compiled for the copy's.
git ls-files -z | tar --null --files-from - --create | tar --extract --touch -C "$scratch/source"
cd "$scratch"
python3 -m venv venv
venv/bin/pip install --quiet maturin==1.17.1
# A debug build in the checkout's target folder reuses the compiled dependencies.
(cd source && CARGO_INCREMENTAL=0 ../venv/bin/maturin build --quiet --target-dir "$target" --out ../dist)
# That build took the place of the checkout's own binary.
rm -rf "$target/debug/reprolab" source
venv/bin/pip install --quiet --no-index dist/*.whl

# Exit 1 means that it found something.
venv/bin/reprolab hunt --source conda:llama.cpp=9222 --focus api --cases 32 --seed 1 --runtime process || [ $? = 1 ]
venv/bin/reprolab run patched-mixed-load --runtime process --allow-unenforced-limits
