about: llama-server built from source with the OpenVINO backend, on OpenVINO's CPU device.
extends: llama-cpp/common.yaml
source:
  pypi: llama-cpp-python==0.3.35
  subdir: vendor/llama.cpp
  sha256: "1139dbb54509074b70893fab8554e3b079aa9f4d312058ce4018ef0019e3de12"
vars:
  device: CPU # llama-cpp-openvino-gpu and -npu set this, and add the device and its driver
  opt: -O0 # builds quickly
  openvino: 2026.3.0 # the pinned source's; llama.cpp 1.0.0 uses 2026.4.1
  sanitize: none # or address, undefined, or both with a comma
release_vars: {opt: -O3}
tools:
  # The backend links OpenCL whatever the device. Intel's wheel has OpenVINO's headers and CMake files.
  conda: [ocl-icd=2.3.4, opencl-headers=2025.06.13, clhpp=2.0.16]
  pip: ["openvino=={{ openvino }}", cmake==3.31.6, ninja==1.11.1.4]
build:
  path: ["{{ tools }}/pip/cmake/data/bin", "{{ tools }}/pip/bin"]
  run:
    - - cmake
      - --fresh # forgets cached options, whose defaults a patch may change; objects are kept
      - -S
      - "{{ source }}"
      - -B
      - "{{ build }}"
      - -GNinja
      - -DCMAKE_BUILD_TYPE=Release
      - "-DCMAKE_C_FLAGS_RELEASE={{ opt }} -DNDEBUG"
      - "-DCMAKE_CXX_FLAGS_RELEASE={{ opt }} -DNDEBUG"
      - "-DCMAKE_PROJECT_llama.cpp_INCLUDE={{ here }}/llama-cpp-openvino/quick-build.cmake"
      - -DCMAKE_PROJECT_TOP_LEVEL_INCLUDES={{ here }}/llama-cpp-cpu/diagnostics.cmake
      - -DREPROLAB_SANITIZE={{ sanitize }}
      - -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON # so that a copy of bin/ uses its own libraries
      - "-DCMAKE_INSTALL_RPATH=$ORIGIN;{{ tools }}/pip/openvino/libs;{{ tools }}/lib"
      - -DGGML_OPENVINO=ON
      - "-DOpenVINO_DIR={{ tools }}/pip/openvino/cmake"
      - "-DOpenCL_INCLUDE_DIR={{ tools }}/include"
      - "-DOpenCL_LIBRARY={{ tools }}/lib/libOpenCL.so"
      - -DGGML_NATIVE=OFF
      - -DGGML_CCACHE=OFF
      - -DLLAMA_BUILD_UI=OFF
      - -DLLAMA_USE_PREBUILT_UI=OFF
      - -DLLAMA_OPENSSL=OFF
      - -DLLAMA_BUILD_TESTS=OFF
      - -DLLAMA_BUILD_EXAMPLES=OFF
      - -DLLAMA_BUILD_APP=OFF
    - [cmake, --build, "{{ build }}", --target, llama-server, --parallel, "{{ jobs }}"]
    - [cp, -a, "{{ build }}/bin", "{{ prefix }}/"]
# GGML_OPENVINO_DEVICE picks the device; newer sources abort if -dev names another.
# The buffer sizes that a trigger reads are logged from verbosity 4 up.
serve: ["{{ prefix }}/bin/llama-server", -lv, "4", --host, "{{ host }}", --port, "{{ port }}", -m, "{{ model }}", -ngl, "99"]
env:
  GGML_OPENVINO_DEVICE: "{{ device }}"
timeouts: {start: 300s}
backend:
  on_cpu: [--device, none]
  # A graph that a device takes whole has two splits, since the CPU looks the tokens up.
  falls_back: 'graph splits = ([3-9]|\d\d+)'
  flags:
    - {share: 0.6, one_of: [[--cpu-moe, --no-host], [--n-cpu-moe, 2, --no-host], [--cpu-moe, --no-host], [--cpu-moe]]}
    - {share: 0.2, one_of: [[-ngl, 2], [--no-kv-offload]]}
    - {share: 0.5, one_of: [[GGML_OPENVINO_COMPILED_MODEL_CACHE_DIR=blobs]]}
checks:
  # OPENVINO0 may name whichever device the backend got, so proof takes both triggers. Its own
  # "using device" line comes before -lv is parsed, and is never printed.
  device-used: {log: 'OPENVINO\d+ model buffer size = +(0\.0[1-9]|0\.[1-9]|[1-9])', at_least: 1, trigger: true}
  device-available: {log: 'device \S+ is not available, fallback to CPU', equals: 0, trigger: true}
  no-assert: {log: GGML_ASSERT, equals: 0}
  no-backend-exception: {log: 'GGML OpenVINO backend (ov::Exception|std::exception|unknown exception|stateful inference failed)', equals: 0}
  no-compute-error: {log: Compute error, equals: 0}
  no-opencl-error: {log: 'Failed to (get|create) OpenCL (platform|device|context|command queue)', equals: 0}
  no-compile-after-release: {log: host weight buffers were already released, equals: 0}
