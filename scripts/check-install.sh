#!/usr/bin/env bash
# Installs from a packaged crate and from a git URL, and runs the main job outside the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cargo package --quiet --locked --no-verify --allow-dirty --target-dir "$scratch"
tar -C "$scratch" -xf "$scratch"/package/reprolab-*.crate

# A debug build in the checkout's target folder reuses the compiled dependencies.
install() { CARGO_INCREMENTAL=0 cargo install --quiet --locked --debug --target-dir "${CARGO_TARGET_DIR:-$checkout/target}" "$@"; }
install --root "$scratch/from-crate" --path "$scratch"/reprolab-*/
install --root "$scratch/from-git" --git "file://$checkout" --rev "$(git rev-parse HEAD)"
# Those builds took the place of the checkout's own binary.
rm -f "${CARGO_TARGET_DIR:-$checkout/target}/debug/reprolab"

rm -r "$scratch"/reprolab-*/
mkdir "$scratch/elsewhere"
cd "$scratch/elsewhere"
for root in from-crate from-git; do
    "$scratch/$root/bin/reprolab" run patched-mixed-load --runtime process --allow-unenforced-limits
done
