# Line tables alone: they give stacks their files and lines, and cost little time.
set(reprolab_options -g1)

if(NOT REPROLAB_SANITIZE STREQUAL "none")
    # The first report ends the engine, so that it is the crash and has a stack.
    list(APPEND reprolab_options -fsanitize=${REPROLAB_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${REPROLAB_SANITIZE})
endif()

# nvcc knows none of them.
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${reprolab_options}>")

# The source comes without its history, so `--version` would say "unknown".
if(DEFINED ENV{REPROLAB_COMMIT})
    string(SUBSTRING "$ENV{REPROLAB_COMMIT}" 0 9 LLAMA_BUILD_COMMIT)
    cmake_language(DEFER CALL reprolab_keep_commit_out_of_library)
endif()

# Upstream defines the commit for every file of the library, so each commit would recompile them all.
# `--version` reads it from build-info.cpp.
function(reprolab_keep_commit_out_of_library)
    get_target_property(definitions llama COMPILE_DEFINITIONS)
    if(definitions)
        list(TRANSFORM definitions REPLACE "^LLAMA_COMMIT=.*" "LLAMA_COMMIT=\"unknown\"")
        set_target_properties(llama PROPERTIES COMPILE_DEFINITIONS "${definitions}")
    endif()
endfunction()
