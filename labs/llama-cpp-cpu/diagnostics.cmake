# Line tables alone: they give stacks their files and lines, and cost little time.
add_compile_options(-g1)

if(NOT REPROLAB_SANITIZE STREQUAL "none")
    # The first report ends the engine, so that it is the crash and has a stack.
    add_compile_options(-fsanitize=${REPROLAB_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${REPROLAB_SANITIZE})
endif()
