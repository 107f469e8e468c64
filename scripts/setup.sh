#!/usr/bin/env bash
# Installs what the tests need. A test whose need is still missing says so; with CI set, it fails.
set -euo pipefail
cd "$(dirname "$0")/.."

as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)

mapfile -t packages < <(grep -v '^#' scripts/packages.txt)
command -v dockerd >/dev/null || packages+=(docker.io)
if command -v apt-get >/dev/null; then
    missing=()
    for package in "${packages[@]}"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    # The cgroup v2 test downloads a kernel by name, so it needs apt's lists even if nothing is missing.
    if [ ${#missing[@]} -gt 0 ] || ! apt-cache show busybox-static >/dev/null 2>&1; then
        "${as_root[@]}" apt-get update -qq || echo "apt-get update failed in part; going on"
    fi
    if [ ${#missing[@]} -gt 0 ]; then
        echo "Installing ${missing[*]}"
        # The tests start their own sshd and Slurm on loopback, so the system's must not start.
        policy=/usr/sbin/policy-rc.d
        if [ ! -e $policy ]; then
            trap '"${as_root[@]}" rm -f $policy' EXIT
            printf '#!/bin/sh\ncase "$*" in *ssh*|*slurm*|*munge*) exit 101;; esac\n' | "${as_root[@]}" install /dev/stdin $policy
        fi
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
    fi
else
    echo "There is no apt-get here. Install the likes of: ${packages[*]}"
fi

if docker info >/dev/null 2>&1; then
    scripts/base-image.sh
else
    echo "No Docker engine answers, so the tests that need one can't run"
fi
