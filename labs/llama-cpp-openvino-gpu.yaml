about: llama-server with the OpenVINO backend on an Intel GPU. Not yet run on hardware.
extends: llama-cpp-openvino.yaml
needs: [intel-gpu]
vars: {device: GPU, opt: -O2}
# The driver releases are those of the pinned source's .devops/openvino.Dockerfile.
# Run as a process, the engine uses the host's compute runtime instead.
image:
  from: ubuntu:24.04
  run:
    - apt-get update && apt-get install -y --no-install-recommends ca-certificates g++ libgomp1 ocl-icd-libopencl1 python3 wget
    - >-
      mkdir /tmp/driver && cd /tmp/driver
      && compiler=https://github.com/intel/intel-graphics-compiler/releases/download/v2.36.3
      && runtime=https://github.com/intel/compute-runtime/releases/download/26.22.38646.4
      && wget -q
      $compiler/intel-igc-core-2_2.36.3+21719_amd64.deb
      $compiler/intel-igc-opencl-2_2.36.3+21719_amd64.deb
      $runtime/intel-ocloc_26.22.38646.4-0_amd64.deb
      $runtime/intel-opencl-icd_26.22.38646.4-0_amd64.deb
      $runtime/libigdgmm12_22.10.0_amd64.deb
      $runtime/libze-intel-gpu1_26.22.38646.4-0_amd64.deb
      && apt-get update && apt-get install -y --no-install-recommends ./*.deb
      && cd / && rm -r /tmp/driver
env:
  # conda-forge's OpenCL loader would look for drivers only in its own environment.
  OCL_ICD_VENDORS: /etc/OpenCL/vendors
