about: llama-server with CUDA on an NVIDIA GPU, from source or conda-forge. Not yet run on hardware.
extends: llama-cpp/gpu.yaml
needs: [nvidia-gpu]
conda_build: cuda*
vars:
  backend: CUDA
  # One architecture, such as 90 for an H100, builds several times faster than upstream's list.
  gpu_targets: default
# With `native`, nvcc asks the GPU for its architecture, and a build is given no device.
release_vars: {opt: -O3}
# Run as a process, the build uses the host's nvcc instead.
image:
  from: nvidia/cuda:12.8.1-devel-ubuntu24.04
  run: ["apt-get update && apt-get install -y --no-install-recommends g++ libgomp1 python3"]
