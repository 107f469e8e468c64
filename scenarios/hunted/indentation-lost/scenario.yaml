version: 1
about: A tool's argument loses a space of its indentation, which breaks a coding agent's edits.
links: [https://github.com/ggml-org/llama.cpp/issues/23535]
tags: [hunted]
lab: llama-cpp-cpu
source: {conda: llama.cpp=9222}
model: {extends: scripted, chat_template: tags.jinja}
args: [-t, 1, --jinja]
variants:
  found: {expect: {fails: {right-reply: 'is "   return 1"'}}}
steps:
  - send:
      ask:
        prompt: Go.
        body:
          max_tokens: 200
          tools:
            - type: function
              function:
                name: edit
                parameters: {type: object, properties: {line: {type: string}}, required: [line]}
        say: "<tool_call>\n<function=edit>\n<parameter=line>\n    return 1\n</parameter>\n</function>\n</tool_call>"
        reply: {tool_calls: [{name: edit, arguments: {line: "    return 1"}}]}
