about: vLLM's own ROCm image, on an AMD GPU. Not yet run on hardware.
extends: vllm/image.yaml
needs: [amd-gpu]
wants_cpus: 8
vars: {image: "vllm/vllm-openai-rocm:v0.30.0"}
timeouts: {start: 1800s}
checks:
  # PyTorch calls an AMD GPU "cuda" too.
  device-used: {log: device_config=cuda, at_least: 1, trigger: true}
  no-device-error: {log: '(CUDA|HIP) error: ', equals: 0}
