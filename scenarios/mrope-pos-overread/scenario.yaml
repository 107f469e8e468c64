version: 1
about: On M-RoPE models, libllama reads 4·N positions from an embedding batch that holds N.
links: [https://github.com/ggml-org/llama.cpp/issues/28963]
tags: [founding]
lab: llama-cpp-cpu
model: tiny-mrope
limits: {memory_max: 2G}
tools: {conda: [valgrind=3.27.1]}
vars: {batch: embeddings}

setup:
  - [cc, -std=c11, -O1, -g, "{{ here }}/probe.c", -o, probe, "-I{{ prefix }}/include",
     "-L{{ prefix }}/lib", "-Wl,-rpath,{{ prefix }}/lib", -lllama, -lm]
  # A valgrind that can't start is the lab's error, and says nothing about the engine.
  - ["{{ probe_tools }}/bin/valgrind", --quiet, /bin/true]

variants:
  token-batch: {vars: {batch: tokens}, expect: pass}
  dense-model: {model: tiny-dense, expect: pass}
  pos-4n: {vars: {batch: embeddings-4n}, expect: pass}
  stock:
    expect:
      fails:
        bit-identical: "false"
        no-invalid-access: Invalid read of size 4
        reference-logits: ""
  broadcast: {patches: [broadcast.patch], expect: pass}
  wrong-fix:
    patches: [wrong-fix.patch]
    expect: {fails: [reference-logits]}

steps:
  - name: sweep
    exec: [./probe, "{{ model }}", "{{ batch }}", 1, 2, 3, 5, 8, 16, 32, 64]
    rounds: 5
  # A step of its own, because valgrind's allocator makes the logits look stable.
  - name: memcheck
    exec: ["{{ probe_tools }}/bin/valgrind", --quiet, --undef-value-errors=no,
           ./probe, "{{ model }}", "{{ batch }}", 5]
    timeout: 300s

checks:
  bit-identical: {exec: sweep, json: $.bit_identical, equals: true}
  no-invalid-access: {exec: memcheck, part: stderr, not_matches: Invalid (read|write)}
  # The reference comes from the unpatched engine, so a patch can't move both sides.
  reference-logits:
    exec: sweep
    json: $.logits
    same_as: {variant: pos-4n}
    within: 1.0e-5
    variants: [stock, broadcast, wrong-fix]
