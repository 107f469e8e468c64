about: llama-server with Vulkan on any GPU, from upstream's image. Not yet run on hardware.
extends: llama-cpp/gpu-image.yaml
needs: [vulkan]
vars: {backend: Vulkan, image: "ghcr.io/ggml-org/llama.cpp:server-vulkan"}
