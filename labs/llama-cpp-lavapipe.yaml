about: llama-server's Vulkan backend on Mesa's software device. It is slow, and needs no GPU.
extends: llama-cpp/gpu.yaml
# conda-forge's "cpu" packages have the Vulkan backend from 8224 on. A source needs the host's glslc and Vulkan headers.
source: {conda: llama.cpp=9222}
runtimes: [process]
vars: {backend: Vulkan}
tools:
  conda: [mesa-lavapipe=26.2.3]
  pip: [cmake==3.31.6, ninja==1.13.0]
env:
  VK_DRIVER_FILES: "{{ tools }}/share/vulkan/icd.d"
  # llama.cpp hides a software device unless it is named.
  GGML_VK_VISIBLE_DEVICES: "0"
  MESA_SHADER_CACHE_DIR: "{{ state }}/shaders"
  # From 9 tokens up, llama.cpp multiplies matrices with other shaders, which this device can get wrong.
  LLAMA_ARG_UBATCH: "8"
checks:
  small-batches: {log: 'n_ubatch += [1-8]$', at_least: 1, trigger: true}
timeouts: {request: 900s, stall: 300s}
