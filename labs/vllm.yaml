about: vLLM's own CPU image, with patches laid over its site-packages (Python files only).
extends: vllm/image.yaml
source: {image: "vllm/vllm-openai-cpu:v0.30.0-x86_64"}
vars: {kv_cache_gib: 1}
env:
  VLLM_CPU_KVCACHE_SPACE: "{{ kv_cache_gib }}"
  # Pinning threads and memory takes privileges that the container doesn't have.
  VLLM_CPU_OMP_THREADS_BIND: nobind
