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
endif()
