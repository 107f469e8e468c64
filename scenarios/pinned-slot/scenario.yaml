version: 1
about: A request that names its slot misses the prompt cache, and its whole prompt is processed again.
links: [https://github.com/ggml-org/llama.cpp/issues/24746]
lab: llama-cpp-cpu
source: {conda: "llama.cpp={{ release }}"}
model: smollm2-135m-q8
args: [-t, 1, -c, 1024, -np, 1]
matrix: {release: [6999, 7126, 9222]}
vars:
  a: >-
    The old lighthouse stood at the end of a long stone pier, and every evening its keeper climbed
    the narrow stairs to light the lamp. He kept a book of every ship that passed, with the hour and
    the weather, and in forty years he never once left a page empty or let the flame go out before dawn.
  b: >-
    Bread needs only flour, water, salt and time. Mix them in a wide bowl, fold the dough each half
    hour until it feels smooth, and leave it in a cool room for the night. In the morning shape it
    gently, heat the oven as far as it will go, and bake until the crust is dark and sounds hollow.
variants:
  unpinned: {vars: {slot: -1}, expect: pass}
  pinned: {vars: {slot: 0}, expect: {fails: [reuses-cache]}}
steps:
  - send:
      first: {path: /completion, prompt: "{{ a }}", body: &settings {n_predict: 1, temperature: 0, id_slot: "{{ slot }}"}}
  - send:
      other: {path: /completion, prompt: "{{ b }}", body: *settings}
  - send:
      again: {path: /completion, prompt: "{{ a }}", body: *settings}
checks:
  reuses-cache: {request: again, json: $.timings.prompt_n, equals: 1}
