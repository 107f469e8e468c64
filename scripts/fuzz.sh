#!/usr/bin/env bash
# Usage: fuzz.sh SECONDS [PARSER…]. Copy what it finds from fuzz/artifacts to tests/fixtures/fuzz.
set -euo pipefail
cd "$(dirname "$0")/.."
seconds=$1
shift
[ $# -gt 0 ] || set -- streams pastes partial_json records

cp Cargo.lock fuzz/
# A journal is too intricate to come about by chance, so stored ones are the first inputs.
mkdir -p fuzz/corpus/records
for folder in tests/fixtures/record-1/*/*/; do
    [ -f "$folder/journal.jsonl" ] || continue
    for choice in 0 1 2 3 4 5 6; do
        { printf %s $choice; cat "$folder/journal.jsonl"; printf '\0'; cat "$folder/replies.dat"; } \
            >"fuzz/corpus/records/$(basename "$folder")-$choice"
    done
done

for parser; do
    mkdir -p "fuzz/corpus/$parser" "fuzz/artifacts/$parser"
    # The parsers are safe Rust, so they need no sanitizer, and stable Rust will do.
    PARSER=$parser cargo fuzz run --sanitizer none --dev parsers \
        "fuzz/corpus/$parser" "tests/fixtures/fuzz/$parser" -- \
        -max_total_time="$seconds" -timeout=20 -artifact_prefix="fuzz/artifacts/$parser/"
done
