version: 1
about: With a quantised K cache, the server aborts as it starts.
tags: [hunted-openvino]
lab: llama-cpp-openvino
model: tiny-llama
args: [-t, 1, --jinja, -ctk, q8_0]
variants:
  found: {expect: {fails: {starts: killed by SIGABRT before it was ready}}}
