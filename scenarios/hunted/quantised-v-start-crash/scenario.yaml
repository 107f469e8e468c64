version: 1
about: A quantised V cache without flash attention crashes at start, and is not refused.
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja, -fa, "off", -ctk, q8_0, -ctv, q8_0]
variants:
  found: {expect: {fails: {starts: killed by SIGSEGV before it was ready}}}
