# Included after each project() call.
if(PROJECT_NAME STREQUAL "ggml" AND CMAKE_CXX_FLAGS_RELEASE MATCHES "-O0")
    # Inference spends its time in ggml; the build spends its time elsewhere.
    add_compile_options(-O2)
endif()
if(PROJECT_IS_TOP_LEVEL)
    # Neither changes the code. The assembler runs beside the compiler, and GCC collects less garbage.
    add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-pipe> $<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=1048576>)
endif()
