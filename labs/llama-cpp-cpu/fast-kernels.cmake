# Inference spends its time in ggml; the build spends its time elsewhere.
add_compile_options(-O2)
