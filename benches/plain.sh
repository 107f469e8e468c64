#!/usr/bin/env bash
# The starts and requests of a scenario with ordinary tools: plain.sh MODEL BODY PREFIX...
model=$1 body=$2
shift 2
for prefix; do
    # Some releases can't bind a port that another has just left.
    port=$((10000 + RANDOM % 20000))
    "$prefix/bin/llama-server" --host 127.0.0.1 --port $port -m "$model" -t 1 -c 512 --jinja &>/dev/null &
    until curl -sf "127.0.0.1:$port/health" >/dev/null; do
        kill -0 $! || exit 1
        sleep 0.01
    done
    curl -s "127.0.0.1:$port/v1/chat/completions" -H 'Content-Type: application/json' -d "$body" >/dev/null
    # The time that a late crash is given, unless the server has died already.
    for _ in {1..12}; do kill -0 $! 2>/dev/null && sleep 0.05; done
    kill $! 2>/dev/null
    wait
done
