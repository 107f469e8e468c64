about: What the labs for vLLM's own images share. Patches are laid over site-packages (Python files only).
extends: common.yaml
source: {image: "{{ image }}"}
runtimes: [docker]
patch_root:
  - python3
  - -c
  - import importlib.util, pathlib; print(pathlib.Path(importlib.util.find_spec('vllm').origin).parents[1])
serve: [vllm, serve, "{{ model }}", --host, "{{ host }}", --port, "{{ port }}", --generation-config, vllm]
