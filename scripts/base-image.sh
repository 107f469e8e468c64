#!/usr/bin/env bash
# Makes the local image that engines are built and run in: Debian 12 with a C++ compiler.
set -euo pipefail

image=reprolab-base:bookworm
# valgrind needs libc's debug symbols.
packages=(ca-certificates g++ libc6-dbg make python3)

if docker image inspect "$image" >/dev/null 2>&1; then
    echo "$image is ready"
    exit
fi

if timeout 300 docker pull debian:bookworm-slim 2>/dev/null; then
    docker build -t "$image" - <<DOCKERFILE
FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ${packages[*]} && rm -rf /var/lib/apt/lists/*
DOCKERFILE
    exit
fi

echo "No image can be pulled, so $image is made with debootstrap"
as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)
if ! "${as_root[@]}" sh -c 'command -v debootstrap' >/dev/null; then
    "${as_root[@]}" apt-get update
    "${as_root[@]}" apt-get install -y debootstrap
fi
root=$(mktemp -d)
trap '"${as_root[@]}" rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
"${as_root[@]}" debootstrap --variant=minbase --include="$(IFS=,; echo "${packages[*]}")" bookworm "$root" >/dev/null
"${as_root[@]}" tar -C "$root" --exclude='./var/cache/apt/archives/*.deb' -c . |
    docker import --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' - "$image"
