about: llama-server with CUDA on an NVIDIA GPU, from upstream's image. Not yet run on hardware.
extends: llama-cpp/gpu-image.yaml
needs: [nvidia-gpu]
vars: {backend: CUDA, image: "ghcr.io/ggml-org/llama.cpp:server-cuda"}
