version: 1
about: A stream loses the logprobs of tokens that it holds back for a stop string.
links: [https://github.com/vllm-project/vllm/pull/31135]
tags: [hunted-vllm]
lab: vllm-cpu
model: tiny-llama-hf
args: [--served-model-name, model, --enforce-eager, --enable-auto-tool-choice, --tool-call-parser,
  hermes]
variants:
  found: {expect: {fails: [logprobs-valid]}}
steps:
  - send:
      ask:
        path: /v1/chat/completions
        body:
          messages: [{role: user, content: Hi}]
          max_tokens: 4
          temperature: 0
          stop: ["we will see about that##"]
          logprobs: true
          stream: true
          top_logprobs: 2
          model: model
