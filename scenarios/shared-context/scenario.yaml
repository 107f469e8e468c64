version: 1
about: Three requests that each fit the context all fail with 500 when they come together.
links: [https://github.com/ggml-org/llama.cpp/issues/23652]
lab: llama-cpp-cpu
model: smollm2-135m-q8
args: [-t, 1, -c, 256, --no-context-shift]
variants:
  before: {source: {conda: llama.cpp=6441}, expect: pass}
  broken: {source: {conda: llama.cpp=6999}, expect: {fails: {status-ok: "HTTP 500: .*[Cc]ontext"}}}
  one-at-a-time: {source: {conda: llama.cpp=6999}, vars: {at_once: 1}, expect: pass}
vars: {at_once: 3}
steps:
  - send:
      essay:
        path: /completion
        prompt: {tokens: 100}
        body: {n_predict: 16, temperature: 0, ignore_eos: true}
        count: 3
        concurrency: "{{ at_once }}"
