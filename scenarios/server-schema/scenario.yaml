version: 1
about: The server's --json-schema flag stopped constraining chat replies, and then made them fail.
links: [https://github.com/ggml-org/llama.cpp/issues/29006]
lab: llama-cpp-cpu
model: smollm2-135m-q8
vars:
  schema:
    type: object
    properties: {ok: {type: boolean}}
    required: [ok]
    additionalProperties: false
# Inside other text, a variable that is a map is written as JSON.
args: [-t, 1, -c, 512, --jinja, --json-schema, " {{ schema }}"]
variants:
  before: {source: {conda: llama.cpp=8224}, expect: pass}
  prose:
    matrix: {release: [8606, 8646]}
    source: {conda: "llama.cpp={{ release }}"}
    expect: {fails: [follows-flag]}
  refuses: {source: {conda: llama.cpp=9222}, expect: {fails: {status-ok: HTTP 400}}}
steps:
  - send:
      ask: {prompt: Is the sky blue?, body: {max_tokens: 48}}
checks:
  follows-flag: {request: ask, schema: "{{ schema }}"}
