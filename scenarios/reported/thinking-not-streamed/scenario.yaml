version: 1
about: A streamed message has no thinking block, though the model is thinking.
links: [https://github.com/ggml-org/llama.cpp/issues/18542]
tags: [reported]
lab: llama-cpp-cpu
model: smollm2-135m-q8
files:
  # The server knows this family of templates by its tool tags. Every reply begins inside <think>.
  thinks.jinja: |-
    {# <tool_call> #}{% for turn in messages %}<|im_start|>{{ "{{" }} turn.role }}
    {{ "{{" }} turn.content }}<|im_end|>
    {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
    <think>
    {% endif %}
args: [-t, 1, -c, 512, --jinja, --chat-template-file, thinks.jinja]
variants:
  broken: {source: "conda:llama.cpp=7423", expect: {fails: [has-thinking]}}
  fixed: {source: "conda:llama.cpp=7700", expect: pass}
steps:
  - send:
      question:
        path: /v1/messages
        prompt: Why does bread rise?
        stream: true
        body: {model: any, max_tokens: 8, temperature: 0, thinking: {type: enabled}}
checks:
  has-thinking: {request: question, json: "$.content[?@.type == 'thinking']", exists: true}
