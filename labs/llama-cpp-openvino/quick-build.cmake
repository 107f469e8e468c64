# Included after llama.cpp's project(). OpenVINO comes prebuilt and does the arithmetic,
# so the code around it can be compiled for a short build instead of for speed.

function(reprolab_tune_targets)
    # Whatever a split leaves on the CPU runs here, and is unusably slow at -O0.
    target_compile_options(ggml-cpu PRIVATE -O2)

    # Parsing these headers is most of an unoptimised compile.
    set(standard_headers algorithm array functional map memory set string unordered_map vector)
    list(TRANSFORM standard_headers REPLACE "(.+)" "$<$<COMPILE_LANGUAGE:CXX>:<\\1$<ANGLE-R>>")
    foreach(target llama mtmd)
        target_precompile_headers(${target} PRIVATE ${standard_headers})
    endforeach()
    target_precompile_headers(ggml-openvino PRIVATE <openvino/openvino.hpp>)
endfunction()

# The targets don't exist until the top-level CMakeLists.txt has been read.
cmake_language(DEFER CALL reprolab_tune_targets)
