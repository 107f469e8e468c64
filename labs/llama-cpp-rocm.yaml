about: llama-server with ROCm on an AMD GPU, built from source. Not yet run on hardware.
extends: llama-cpp/gpu.yaml
needs: [amd-gpu]
vars:
  backend: ROCm
  # Name your card's alone, as `rocminfo` prints it, for a far shorter build.
  gpu_targets: gfx90a;gfx942;gfx1030;gfx1100;gfx1151;gfx1201
# Run as a process, the build uses the host's ROCm instead.
image:
  from: rocm/dev-ubuntu-24.04:7.2.1-complete
  run: ["apt-get update && apt-get install -y --no-install-recommends g++ libgomp1 python3"]
