about: llama-server on the CPU, from upstream's image.
extends: llama-cpp-cpu.yaml
vars: {image: "ghcr.io/ggml-org/llama.cpp:server"}
serve: [/app/llama-server, --host, "{{ host }}", --port, "{{ port }}", -m, "{{ model }}"]
source: {image: "{{ image }}"}
runtimes: [docker]
tools: null
build: null
print_version: [/app/llama-server, --version]
# Some builds don't find the libraries beside them.
env: {LD_LIBRARY_PATH: "/app"}
