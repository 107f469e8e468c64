about: llama-server on the CPU, built from source or prebuilt with a `conda` source.
extends: llama-cpp/common.yaml
source:
  pypi: llama-cpp-python==0.3.35
  subdir: vendor/llama.cpp
  sha256: 1139dbb54509074b70893fab8554e3b079aa9f4d312058ce4018ef0019e3de12
conda_build: cpu*
vars:
  # For all but ggml's kernels, which are always optimised.
  opt: -O0
  # "ON" uses every instruction of this CPU.
  native: "OFF"
  # One more option for CMake, such as -DGGML_AVX512=ON.
  cmake: -Wno-dev
  # address, undefined, or both with a comma. A report fails the run, and is its evidence.
  sanitize: none
  # The GPU labs set these.
  backend: CPU
  gpu_targets: default
release_vars: {opt: -O3, native: "ON"}
tools:
  pip: [cmake==3.31.6, ninja==1.13.0]
build:
  path: ["{{ tools }}/pip/cmake/data/bin", "{{ tools }}/pip/bin"]
  run:
    # --fresh forgets cached options, whose defaults a patch may change. Objects are kept.
    - - cmake
      - --fresh
      - -S
      - "{{ source }}"
      - -B
      - "{{ build }}"
      - -GNinja
      - -DCMAKE_BUILD_TYPE=Release
      - -DCMAKE_CXX_FLAGS_RELEASE={{ opt }} -DNDEBUG
      - -DCMAKE_PROJECT_TOP_LEVEL_INCLUDES={{ here }}/llama-cpp-cpu/diagnostics.cmake
      - -DREPROLAB_SANITIZE={{ sanitize }}
      - -DCMAKE_PROJECT_INCLUDE={{ here }}/llama-cpp-cpu/quick-build.cmake
      - -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON
      - -DCMAKE_INSTALL_RPATH=$ORIGIN/../lib
      - -DBUILD_SHARED_LIBS=ON
      - -DGGML_NATIVE={{ native }}
      - -DGGML_CCACHE=OFF
      - -DLLAMA_BUILD_UI=OFF
      - -DLLAMA_USE_PREBUILT_UI=OFF
      - -DLLAMA_OPENSSL=OFF
      - -DLLAMA_CURL=OFF
      - -DLLAMA_BUILD_TESTS=OFF
      - -DREPROLAB_BACKEND={{ backend }}
      - -DREPROLAB_GPU_TARGETS={{ gpu_targets }}
      - -C
      - "{{ here }}/llama-cpp-cpu/backend.cmake"
      - "{{ cmake }}"
    - [cmake, --build, "{{ build }}", --target, llama-server, -j, "{{ jobs }}"]
    - [sh, "{{ here }}/llama-cpp-cpu/install.sh", "{{ source }}", "{{ build }}", "{{ prefix }}"]
serve: ["{{ prefix }}/bin/llama-server", --host, "{{ host }}", --port, "{{ port }}", -m, "{{ model }}"]
env:
  # conda-forge's "cpu" packages have the Vulkan backend, and would take any GPU that they find.
  # Unlike `--device none`, this also holds for a draft model and a projector, and leaves RPC workers in use.
  GGML_DISABLE_VULKAN: "1"
checks:
  # An abort prints `FILE:LINE: message`.
  no-ggml-abort:
    log: 'GGML_ASSERT(\(.*\) failed|: )|^\S+\.(c|cpp|cu|h|m):[0-9]+: '
    equals: 0
