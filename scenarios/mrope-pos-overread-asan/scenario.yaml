version: 1
about: The M-RoPE over-read, as AddressSanitizer reports it.
links: [https://github.com/ggml-org/llama.cpp/issues/28963]
lab: llama-cpp-cpu
model: tiny-mrope
vars: {sanitize: address}

setup:
  - [cc, -std=c11, -O1, -g, -fsanitize=address, "{{ here }}/../mrope-pos-overread/probe.c", -o, probe,
     "-I{{ prefix }}/include", "-L{{ prefix }}/lib", "-Wl,-rpath,{{ prefix }}/lib", -lllama, -lm]

variants:
  stock:
    expect: {fails: {exec-ok: "(?s)heap-buffer-overflow.*llama_batch_allocr::ubatch_add"}}
  broadcast: {patches: [../mrope-pos-overread/broadcast.patch], expect: pass}

steps:
  - exec: [./probe, "{{ model }}", embeddings, 5]
