# What every workload shares. `compare --with` replaces the source.
version: 1
tags: [release]
lab: llama-cpp-cpu
source: {conda: "llama.cpp={{ release }}"}
model: smollm2-135m-q8
args: [-t, 1, -c, 4096, -np, 4, -b, 64, -ub, 64, --jinja, --slots, --cache-ram, 0]
vars: {release: 9222}
