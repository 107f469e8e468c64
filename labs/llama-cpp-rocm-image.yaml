about: llama-server with ROCm on an AMD GPU, from upstream's image. Not yet run on hardware.
extends: llama-cpp/gpu-image.yaml
needs: [amd-gpu]
vars: {backend: ROCm, image: "ghcr.io/ggml-org/llama.cpp:server-rocm"}
