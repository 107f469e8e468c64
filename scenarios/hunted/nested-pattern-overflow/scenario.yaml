version: 1
about: A schema's pattern of 60,000 nested groups overflows the stack.
links: [https://github.com/ggml-org/llama.cpp/issues/25283]
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: tiny-llama
args: [-t, 1, --jinja]
limits: {memory_max: 2G}
variants:
  found: {expect: {fails: {survives: SIGSEGV}}}
steps:
  - send:
      ask:
        path: /v1/chat/completions
        body: '{"messages":[{"role":"user","content":"Hi"}],"max_tokens":4,"response_format":{"type":"json_schema","json_schema":{"name":"reply","schema":{"type":"object","properties":{"a":{"type":"string","pattern":"^{{ 60000 * ''('' }}a{{ 60000 * '')'' }}$"}},"required":["a"],"additionalProperties":false}}}}'
    timeout: 10s
