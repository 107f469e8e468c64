#!/usr/bin/env bash
# The GitHub Action's work: runs `compare` or `run`, writes the job summary, and makes bundles.
# It reads REPROLAB, INPUT_COMMAND, INPUT_ARGS and the runner's variables, and exits as reprolab did.
set -euo pipefail
shopt -s nullglob

case $INPUT_COMMAND in
compare | run) ;;
*) echo "error: the command is \`compare\` or \`run\`" >&2 && exit 2 ;;
esac
work=$(mktemp -d -p "$RUNNER_TEMP")
kept=$work/kept
mkdir "$kept"
# xargs splits words as a shell does, and expands nothing.
xargs --no-run-if-empty printf '%s\0' <<<"$INPUT_ARGS" >"$work/args" || exit 2
mapfile -d '' args <"$work/args"

status=0
export REPROLAB_ARTIFACTS=$work/runs
own=(--junit "$kept/junit.xml")
[ "$INPUT_COMMAND" = run ] || own+=(--output "$kept/comparison")
"$REPROLAB" "$INPUT_COMMAND" "${own[@]}" "${args[@]}" || status=$?
printf 'exit-code=%s\nfolder=%s\n' "$status" "$kept" >>"$GITHUB_OUTPUT"

# A report that can't be made must not change the gate's answer.
set +e
for run in "$REPROLAB_ARTIFACTS"/*/; do
    "$REPROLAB" report "$run" --format markdown >"$kept/summary.md"
    "$REPROLAB" report "$run" --output "$kept/report.html"
    "$REPROLAB" bundle "$run" --output "$kept/bundle.zip"
done
if [ -d "$kept/comparison" ]; then
    cp "$kept/comparison/summary.md" "$kept"
    # Of a comparison's runs, those with a failure are evidence.
    while IFS= read -r -d '' run; do
        "$REPROLAB" judge "$run" >/dev/null
        [ $? != 1 ] || "$REPROLAB" bundle "$run" --output "$kept/bundle-${run##*/}.zip"
    done < <(find "$kept/comparison" -name run.json -printf '%h\0')
fi
cat "$kept/summary.md" >>"$GITHUB_STEP_SUMMARY" ||
    echo "reprolab gave no verdict, and exited with $status. The step's log says why." >>"$GITHUB_STEP_SUMMARY"
exit "$status"
