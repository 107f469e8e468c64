# Usage: sh -c THIS sh SHA256 BYTES UNIQUE ARGS...
# Takes the binary from stdin unless the cache has it, and then becomes `reprolab ARGS...`.
# The lines are joined into one, with no single quote, backslash or exclamation mark, so that it
# passes through any login shell.
sum=$1 bytes=$2 unique=$3;
shift 3;
say() { echo; echo "@reprolab $*"; };
whole() { [ -x "$1" ] && [ "$(sha256sum <"$1")" = "$sum  -" ]; };
unfit() { say unfit "$(uname -sm)"; exit 1; };
[ "$(uname -s)" = Linux ] || unfit;
dir=${REPROLAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/reprolab}/agents;
binary=$dir/$sum/reprolab;
part=$binary.$unique;
whole "$binary" || {
    mkdir -p "$dir/$sum" && touch "$part" || { say unwritable "$dir"; exit 1; };
    say send;
    # Another job may have been quicker, and be running its copy from a shared disk.
    head -c "$bytes" >"$part" && chmod +x "$part" && whole "$part" &&
        { whole "$binary" || mv -f "$part" "$binary"; };
    rm -f "$part";
    whole "$binary" || { say unwritable "$dir"; exit 1; };
    find "$dir" -mindepth 1 -maxdepth 1 -mtime +30 -exec rm -rf {} + 2>/dev/null;
};
touch "$dir/$sum";
"$binary" --version >/dev/null </dev/null || unfit;
say ready;
exec "$binary" "$@"
