version: 1
about: A model with convolution layers loads, and a plain chat request then fails in a reshape.
tags: [hunted-openvino]
lab: llama-cpp-openvino
model: tiny-lfm2
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: {status-ok: "500"}, may_fail: [no-backend-exception, no-compute-error]}}
steps:
  - send:
      ask:
        path: /v1/chat/completions
        body: {messages: [{role: user, content: Hi}], max_tokens: 5, temperature: 0}
