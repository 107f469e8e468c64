about: llama-server with Vulkan on any GPU, from source or conda-forge. Not yet run on hardware.
extends: llama-cpp/gpu.yaml
needs: [vulkan]
vars: {backend: Vulkan}
# Run as a process, the build uses the host's glslc and headers, and the engine the host's driver.
image:
  from: ubuntu:26.04
  run:
    - >-
      apt-get update && apt-get install -y --no-install-recommends g++ make libgomp1 python3
      glslc libvulkan-dev spirv-headers mesa-vulkan-drivers libegl1 libglvnd0 libxext6
