about: llama-server with the OpenVINO backend on an Intel NPU, with the driver's compiler. Not yet run on hardware.
extends: llama-cpp-openvino.yaml
needs: [intel-npu]
# OpenVINO's wheel lacks its own NPU compiler, so the driver's is used. Upstream's image has the other,
# and llama.cpp 1.0.0 demands it for Gated DeltaNet models such as Qwen3.5.
vars:
  device: NPU
  opt: -O2
  # For another source, take the driver of its .devops/openvino.Dockerfile.
  npu_driver: 1.33.0
  npu_driver_build: 20260529-26625960453
# The Level Zero loader is its makers' build of 1.28.6, where upstream takes one from a PPA.
# Run as a process, the engine uses the host's NPU driver instead.
image:
  from: ubuntu:24.04
  run:
    - apt-get update && apt-get install -y --no-install-recommends ca-certificates g++ libgomp1 libtbb12 python3 wget
    - >-
      mkdir /tmp/driver && cd /tmp/driver
      && wget -q
      https://github.com/intel/linux-npu-driver/releases/download/v{{ npu_driver }}/linux-npu-driver-v{{ npu_driver }}.{{ npu_driver_build }}-ubuntu2404.tar.gz
      https://github.com/oneapi-src/level-zero/releases/download/v1.28.6/libze1_1.28.6+u24.04_amd64.deb
      && tar -xf linux-npu-driver-*.tar.gz
      && apt-get update && apt-get install -y --no-install-recommends ./*.deb
      && cd / && rm -r /tmp/driver
# The NPU serves one sequence, and compiles for the whole context, which by default is the model's
# largest. These are variables so that a scenario's -np and -c win.
env:
  LLAMA_ARG_N_PARALLEL: "1"
  LLAMA_ARG_CTX_SIZE: "1024"
