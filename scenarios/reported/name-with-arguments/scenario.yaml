version: 1
about: The streamed event that names a tool also has the start of its arguments.
links: [https://github.com/ggml-org/llama.cpp/issues/22722]
tags: [reported]
lab: llama-cpp-cpu
model: smollm2-135m-q8
args: [-t, 1, -c, 512, --jinja, --chat-template-file, "{{ here }}/calls.jinja"]
variants:
  before: {source: "conda:llama.cpp=7423", expect: pass}
  broken: {source: "conda:llama.cpp=9222", expect: {fails: [name-is-alone]}}
steps:
  - send:
      call:
        # 9222 lets the model write prose in place of a call, so an earlier turn shows it how.
        messages:
          - {role: user, content: Shut the door.}
          - {role: assistant, tool_calls: [{id: one, type: function, function: {name: door, arguments: '{"open": false}'}}]}
          - {role: user, content: Open the door.}
        stream: true
        body:
          max_tokens: 60
          tool_choice: required
          tools:
            - type: function
              function:
                name: door
                description: Opens or shuts the door.
                parameters: {type: object, properties: {open: {type: boolean}}, required: [open]}
checks:
  is-called: {request: call, json: "$.choices[0].message.tool_calls[0].function.name", equals: door, trigger: true}
  name-is-alone: {request: call, each_event: "$.choices[0].delta.tool_calls[?@.function.name].function.arguments", equals: ""}
