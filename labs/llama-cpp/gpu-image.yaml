about: What the labs for upstream's GPU images share.
extends: gpu.yaml
serve: [/app/llama-server, -lv, "4", --host, "{{ host }}", --port, "{{ port }}", -m, "{{ model }}", -ngl, "999"]
source: {image: "{{ image }}"}
runtimes: [docker]
tools: null
build: null
print_version: [/app/llama-server, --version]
# Some builds don't find the libraries beside them.
env: {LD_LIBRARY_PATH: "/app:/usr/local/cuda/lib64:/usr/local/nvidia/lib:/usr/local/nvidia/lib64:/opt/rocm/lib"}
