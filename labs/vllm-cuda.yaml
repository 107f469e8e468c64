about: vLLM's own CUDA image, on an NVIDIA GPU. Not yet run on hardware.
extends: vllm/image.yaml
needs: [nvidia-gpu]
wants_cpus: 8
vars: {image: "vllm/vllm-openai:v0.30.0"}
timeouts: {start: 1800s}
checks:
  device-used: {log: device_config=cuda, at_least: 1, trigger: true}
  no-device-error: {log: '(CUDA|HIP) error: ', equals: 0}
