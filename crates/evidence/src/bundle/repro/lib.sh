# The functions that repro.sh is written in.
# shellcheck shell=sh disable=SC2034,SC2154

absolute() {
    case $1 in
        '' | /*) printf %s "$1" ;;
        *) printf %s "$PWD/$1" ;;
    esac
}

work=$(absolute "${REPRO_WORK:-$here/work}")
model=$(absolute "${REPRO_MODEL:-}")
prefix=$(absolute "${REPRO_PREFIX:-}")
jobs=${REPRO_JOBS:-$(getconf _NPROCESSORS_ONLN)}
tools='' probe_tools='' container='' port=''
export PYTHONDONTWRITEBYTECODE=1

# Whatever a failing tool exits with, it must not look like a result. Results come as 100 + N.
finish() {
    case $1 in
        0 | 129 | 130 | 143) exit "$1" ;;
        101 | 102 | 103 | 104) exit $(($1 - 100)) ;;
        *) say "the set-up failed, so this says nothing about the bug" && exit 3 ;;
    esac
}
trap 'finish $?' EXIT

say() { printf 'repro: %s\n' "$*" >&2; }

fail() {
    say "$@"
    exit 1
}

usage() {
    say "usage: sh repro.sh [VARIANT], where VARIANT is one of: $*"
    exit 102
}

need() { command -v "$1" >/dev/null || fail "this needs $1"; }
need_variable() { [ -n "$(printenv "$1")" ] || fail "set $1 to $2"; }
need_path() { [ -e "$1" ] || fail "$1 was on the reporter's machine; set $2 to your own copy"; }

helper() { python3 "$here/repro/fetch.py" "$@"; }

empty() { rm -rf "$1" && mkdir -p "$1"; }
unfinished() { { [ ! -e "$1.done" ] || [ ! -d "$1" ]; } && rm -f "$1.done" && empty "$1"; }
finished() { : >"$1.done"; }

run_in() (
    cd "$1"
    shift
    "$@"
)

# FOLDER NAME...: a short sum of the files below those names.
checksum_in() (
    cd "$1"
    shift
    find "$@" -type f | sort | tr '\n' '\0' | xargs -0 cat | cksum | cut -d ' ' -f 1
)

has_sum() { [ -z "$2" ] || [ "$(helper sha256 "$1")" = "$(printf %s "$2" | tr A-F a-f)" ]; }

# URL FILE SHA256 [TOKEN]
fetch() {
    if [ -e "$2" ] && has_sum "$2" "$3"; then return; fi
    need curl
    say "fetching ${2##*/}"
    mkdir -p "$(dirname "$2")"
    # On stdin, the token stays out of the process list.
    { [ -z "${4:-}" ] || printf 'Authorization: Bearer %s\n' "$4"; } |
        curl --fail --location --silent --show-error --retry 3 --header @- --output "$2.part" --url "$1"
    has_sum "$2.part" "$3" || fail "${2##*/} doesn't have the recorded sha256, $3"
    mv "$2.part" "$2"
}

# REPOSITORY REVISION FILE SHA256
hugging_face() {
    fetch "${HF_ENDPOINT:-https://huggingface.co}/$1/resolve/$(printf %s "$2" | sed 's|/|%2F|g')/$3" \
        "$download/$3" "$4" "${HF_TOKEN:-}"
}

hugging_face_weights() {
    names=$(helper weights "$1" "$2")
    printf '%s\n' "$names" | while read -r name; do hugging_face "$1" "$2" "$name" ''; done
}

# Lines of NAME=PATH, for the models besides the main one.
models=
add_model() {
    models="$models$1=$model
"
}

compare_model() {
    # The recorded sum of a model in parts is of all the parts.
    case $model in *-00001-of-*.gguf) return ;; esac
    if [ -f "$model" ] && ! has_sum "$model" "$1"; then
        say "warning: this model is not the recorded one, whose sha256 is $1"
    fi
}

conda_create() (
    target=$1
    shift
    say "installing $* from conda-forge"
    for program in micromamba mamba conda; do
        if command -v "$program" >/dev/null; then
            rmdir "$target"
            CONDA_REGISTER_ENVS=false exec "$program" create --yes --quiet --override-channels \
                --channel conda-forge --prefix "$target" "$@" >&2
        fi
    done
    fail "this needs micromamba, mamba or conda"
)

pip_install() (
    target=$1
    shift
    say "installing $* with pip"
    PIP_USER=0 PIP_REQUIRE_VIRTUALENV=0 python3 -m pip install --quiet --target "$target" "$@"
)

# A source is laid out in $fresh and patched there. Only files that differ then reach $source,
# so that the build in $build recompiles only those.
begin_build() {
    mkdir -p "$1"
    # Held until the variant has run, since every variant is built in the same place.
    if command -v flock >/dev/null; then exec 9>"$1/lock" && flock 9; fi
    fresh=$1/fresh unpacked=$1/unpacked source=$1/source build=$1/build prefix=$1/prefix log=$1/build.log
    rm -rf "$fresh"
    empty "$unpacked"
    empty "$prefix"
    mkdir -p "$source" "$build"
    : >"$log"
}

# URL REVISION SUBDIR
from_git() {
    need git
    case $1 in /*) need_path "$1" REPRO_SOURCE ;; esac
    say "fetching $2 from $1"
    git -C "$unpacked" init --quiet
    git -C "$unpacked" remote add origin -- "$1"
    if git -C "$unpacked" fetch --quiet --depth 1 -- origin "$2" 2>/dev/null; then
        git -C "$unpacked" checkout --quiet --detach FETCH_HEAD
    else
        # Some servers hand out only what a branch or a tag names.
        git -C "$unpacked" fetch --quiet --tags origin
        git -C "$unpacked" checkout --quiet --detach "$2"
    fi
    git -C "$unpacked" submodule update --quiet --init --recursive
    rm -rf "$unpacked/.git"
    mv "$unpacked/$3" "$fresh"
}

# FOLDER SUBDIR
from_folder() {
    need_path "$1" REPRO_SOURCE
    helper copy "$1/$2" "$fresh" "$work"
}

# URL SHA256 SUBDIR
from_archive() {
    archive=$work/archives/${2:-$(printf %s "$1" | cksum | cut -d ' ' -f 1)}/source
    fetch "$1" "$archive" "$2"
    if [ "$(head -c 2 "$archive")" = PK ]; then
        unzip -q "$archive" -d "$unpacked"
    else
        tar -xf "$archive" -C "$unpacked" --no-same-owner
    fi
    top=$(helper top "$unpacked" "$3")
    mv "$top" "$fresh"
}

# NAME==VERSION SHA256 SUBDIR
from_sdist() {
    url=''
    [ -e "$work/archives/$2/source" ] || url=$(helper sdist "$1")
    from_archive "$url" "$2" "$3"
}

# FOLDER DIFF [OPTION...]. Without GIT_DIR, git would pass over the paths inside another repository.
git_apply() (
    need git
    cd "$1"
    diff=$2
    shift 2
    helper diff "$diff" | GIT_DIR=/dev/null git apply --whitespace=nowarn "-p$(helper level "$diff")" "$@"
)

apply_patch() {
    say "applying ${1##*/}"
    if [ -d "$1" ]; then python3 "$1/apply.py" --root "$fresh" >&2; else git_apply "$fresh" "$1"; fi
}

update_source() {
    helper update "$fresh" "$source"
    rm -rf "$fresh" "$unpacked"
    say "building; the output goes to $log"
}

# PATH_PREFIX [NAME=VALUE...] COMMAND...
compile() (
    set -- sh -c 'PATH=$1$PATH; shift; exec env "$@"' sh "$@"
    if [ -n "$container" ]; then set -- docker exec --workdir "$source" "$container" "$@"; fi
    cd "$source"
    GIT_CEILING_DIRECTORIES=$work "$@" >>"$log" 2>&1 || { tail -n 30 "$log" >&2 && fail "the build failed"; }
)

build_image() {
    need docker
    say "building the image"
    image=$(printf '%s\n' "$1" | docker build --quiet -)
}

groups_of() { stat -c '--group-add=%g' "$@"; }

# An idle container that sees the bundle, the work folder and the model at their own paths.
start_container() {
    need docker
    port=$(helper port)
    for path in "$files" "$model" "$prefix"; do
        if [ -n "$path" ]; then set -- "$@" --volume "$path:$path:ro"; fi
    done
    while IFS='=' read -r _ path; do
        if [ -n "$path" ] && [ "$path" != "$model" ]; then set -- "$@" --volume "$path:$path:ro"; fi
    done <<EOF
$models
EOF
    for path in "${model%-00001-of-*}"-[0-9]*-of-*.gguf; do
        if [ -f "$path" ] && [ "$path" != "$model" ]; then set -- "$@" --volume "$path:$path:ro"; fi
    done
    container=$(docker run --detach --init --no-healthcheck --shm-size=4g --user "$(id -u):$(id -g)" \
        --env HOME=/tmp --env USER=repro --publish "127.0.0.1:$port:$port" --volume "$work:$work" \
        --entrypoint sleep "$@" "$image" infinity)
    trap 'docker rm --force "$container" >/dev/null' EXIT
    trap 'exit 130' INT TERM HUP
}

# ROOT PATCH. The image may have no git, so the files that a diff touches come out, and go back.
patch_container() (
    say "applying ${2##*/}"
    [ -n "$1" ] || fail "can't find the folder to patch in the image"
    if [ -d "$2" ]; then exec docker exec --user 0 "$container" python3 -B "$2/apply.py" --root "$1" >&2; fi
    tree=$(mktemp -d "$work/patch-XXXXXX")
    trap 'rm -rf "$tree"' EXIT
    names=$({ git_apply "$tree" "$2" --numstat && git_apply "$tree" "$2" --numstat --reverse; } | cut -f 3 | sort -u)
    printf '%s\n' "$names" | while read -r name; do
        if docker exec --user 0 "$container" test -e "$1/$name"; then
            mkdir -p "$(dirname "$tree/$name")"
            docker exec --user 0 "$container" cat "$1/$name" >"$tree/$name"
            if docker exec --user 0 "$container" test -x "$1/$name"; then chmod +x "$tree/$name"; fi
        fi
    done
    git_apply "$tree" "$2"
    printf '%s\n' "$names" | while read -r name; do
        if [ -e "$tree/$name" ]; then
            if [ -x "$tree/$name" ]; then mode=a+x; else mode=a-x; fi
            docker exec --interactive --user 0 "$container" \
                sh -c 'mkdir -p "$(dirname "$0")" && cat >"$0" && chmod "$1" "$0"' "$1/$name" "$mode" <"$tree/$name"
        else
            docker exec --user 0 "$container" rm -f "$1/$name"
        fi
    done
)

drive() {
    python3 "$here/repro/drive.py" "$@" --work="$work" --url="${REPRO_URL:-}" --container="$container" \
        --port="$port" --files="$files" --model="$model" --prefix="$prefix" --tools="$tools" \
        --probe_tools="$probe_tools" --models="$models" --session=$$
}

need python3
mkdir -p "$work"
