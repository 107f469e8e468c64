about: vLLM's own CPU image, with patches laid over its site-packages (Python files only).
extends: vllm/common.yaml
source: {image: "vllm/vllm-openai-cpu:v0.30.0-x86_64"}
runtimes: [docker]
patch_root:
  - python3
  - -c
  - import importlib.util, pathlib; print(pathlib.Path(importlib.util.find_spec('vllm').origin).parents[1])
vars: {kv_cache_gib: 1}
serve: [vllm, serve, "{{ model }}", --host, "{{ host }}", --port, "{{ port }}", --generation-config, vllm]
env:
  VLLM_CPU_KVCACHE_SPACE: "{{ kv_cache_gib }}"
  # Pinning threads and memory takes privileges that the container doesn't have.
  VLLM_CPU_OMP_THREADS_BIND: nobind
