about: llama-server with the OpenVINO backend on an Intel GPU. Not yet run on hardware.
extends: llama-cpp-openvino.yaml
needs: [intel-gpu]
vars:
  device: GPU
  opt: -O2
  # The driver's releases. For another source, take those of its .devops/openvino.Dockerfile.
  igc: 2.36.3
  igc_build: "21719"
  compute_runtime: 26.22.38646.4
  gmm: 22.10.0
# Run as a process, the engine uses the host's compute runtime instead.
image:
  from: ubuntu:24.04
  run:
    - apt-get update && apt-get install -y --no-install-recommends ca-certificates g++ libgomp1 ocl-icd-libopencl1 python3 wget
    - >-
      mkdir /tmp/driver && cd /tmp/driver
      && compiler=https://github.com/intel/intel-graphics-compiler/releases/download/v{{ igc }}
      && runtime=https://github.com/intel/compute-runtime/releases/download/{{ compute_runtime }}
      && wget -q
      $compiler/intel-igc-core-2_{{ igc }}+{{ igc_build }}_amd64.deb
      $compiler/intel-igc-opencl-2_{{ igc }}+{{ igc_build }}_amd64.deb
      $runtime/intel-ocloc_{{ compute_runtime }}-0_amd64.deb
      $runtime/intel-opencl-icd_{{ compute_runtime }}-0_amd64.deb
      $runtime/libigdgmm12_{{ gmm }}_amd64.deb
      $runtime/libze-intel-gpu1_{{ compute_runtime }}-0_amd64.deb
      && apt-get update && apt-get install -y --no-install-recommends ./*.deb
      && cd / && rm -r /tmp/driver
env:
  # conda-forge's OpenCL loader would look for drivers only in its own environment.
  OCL_ICD_VENDORS: /etc/OpenCL/vendors
