#!/usr/bin/env bash
# Usage: fuzz.sh SECONDS [PARSER…]. Copy what it finds from fuzz/artifacts to tests/fixtures/fuzz.
set -euo pipefail
cd "$(dirname "$0")/.."
seconds=$1
shift
[ $# -gt 0 ] || set -- streams pastes partial_json records

cp Cargo.lock fuzz/
for parser; do
    mkdir -p "fuzz/corpus/$parser" "fuzz/artifacts/$parser"
    # The parsers are safe Rust, so they need no sanitizer, and stable Rust will do.
    PARSER=$parser cargo fuzz run --sanitizer none --dev parsers \
        "fuzz/corpus/$parser" "tests/fixtures/fuzz/$parser" -- \
        -max_total_time="$seconds" -timeout=20 -artifact_prefix="fuzz/artifacts/$parser/"
done
