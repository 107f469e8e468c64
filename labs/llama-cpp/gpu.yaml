about: What the labs for CUDA, ROCm and Vulkan share.
extends: ../llama-cpp-cpu.yaml
vars: {opt: -O2}
# The buffer sizes that the trigger reads are logged from verbosity 4 up.
serve: ["{{ prefix }}/bin/llama-server", -lv, "4", --host, "{{ host }}", --port, "{{ port }}", -m, "{{ model }}", -ngl, "999"]
env: {GGML_DISABLE_VULKAN: null}
timeouts: {start: 600s}
backend:
  on_cpu: [--device, none]
  # A graph that a device takes whole has two splits, since the CPU looks the tokens up.
  falls_back: 'graph splits = ([3-9]|\d\d+)'
  flags:
    - {share: 0.6, one_of: [[--cpu-moe, --no-host], [--n-cpu-moe, 2, --no-host], [--cpu-moe, --no-host], [--cpu-moe]]}
    - {share: 0.2, one_of: [[-ngl, 2], [--no-kv-offload]]}
checks:
  # With no device, llama.cpp goes on with the CPU, and may still say that it "offloaded" every layer.
  device-used: {log: '{{ backend }}\d+ (model )?buffer size = +(0\.0[1-9]|0\.[1-9]|[1-9])', at_least: 1, trigger: true}
  no-device-error:
    # An exception in brackets is part of a warning, after which the backend goes on in another way.
    log: '(CUDA|ROCm) error: |(^|[^(])vk::([\w:]+: Error\w+|\w+Error\b)|ggml_vulkan: (device lost|Error: |.* error Error\w+ at |Compute pipeline creation failed)'
    equals: 0
