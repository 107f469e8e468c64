version: 1
about: A request whose client has gone keeps its slot busy, but only while something polls /slots.
links: [https://github.com/ggml-org/llama.cpp/issues/24496]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: smollm2-135m-q8
args: [-t, 1, -c, 8192, -np, 1, --slots]
variants:
  unwatched: {expect: pass}
  polled: {expect: {fails: [slot-is-freed]}}
steps:
  - name: leave
    variants: [unwatched]
    send:
      # A long prefill would hold the polls up, and a second without one lets the server notice.
      left: &long {path: /v1/completions, prompt: Once, body: {max_tokens: 8000, ignore_eos: true}, disconnect: 500ms}
  - {variants: [unwatched], wait: 4s}
  - name: leave-and-poll
    variants: [polled]
    send:
      left-while-polled: *long
      poll: {path: /slots, rate: 5/s, count: 23}
  - name: look
    send:
      slots: {path: /slots}
checks:
  slot-is-freed: {request: slots, json: "$[*].is_processing", equals: false}
