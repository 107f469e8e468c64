# Read before the project. A build is given no device, so it can't ask one for its architecture.
if(REPROLAB_BACKEND STREQUAL "CUDA")
    set(GGML_CUDA ON CACHE BOOL "")
    # The driver's library is there only when the engine runs.
    set(CMAKE_EXE_LINKER_FLAGS "-Wl,--allow-shlib-undefined" CACHE STRING "")
    if(NOT REPROLAB_GPU_TARGETS STREQUAL "default")
        set(CMAKE_CUDA_ARCHITECTURES "${REPROLAB_GPU_TARGETS}" CACHE STRING "")
    endif()
elseif(REPROLAB_BACKEND STREQUAL "ROCm")
    set(GGML_HIP ON CACHE BOOL "")
    set(AMDGPU_TARGETS "${REPROLAB_GPU_TARGETS}" CACHE STRING "")
elseif(REPROLAB_BACKEND STREQUAL "Vulkan")
    set(GGML_VULKAN ON CACHE BOOL "")
endif()
