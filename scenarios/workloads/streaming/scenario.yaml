extends: ../engine.yaml
name: workload-streaming
about: Streams are whole and well formed, count their tokens, and say what a whole reply says.
steps:
  - name: streams
    rounds: 2
    send:
      chat: {prompt: Tell me about cats., stream: true, body: {max_tokens: 16, ignore_eos: true}}
      counted:
        prompt: What is 2+2? Answer briefly.
        stream: true
        body: {max_tokens: 40, ignore_eos: true, stream_options: {include_usage: true}}
      completion: {path: /v1/completions, prompt: Once upon a time, stream: true, body: {max_tokens: 8, temperature: 0}}
      native: {path: /completion, prompt: Once upon a time, stream: true, body: {n_predict: 8, temperature: 0}}
  # One at a time and with no cache, the arithmetic is the same, so the texts must be.
  - send:
      whole: {prompt: Name a colour., body: &same {max_tokens: 12, cache_prompt: false, id_slot: 0}}
  - send:
      streamed: {prompt: Name a colour., stream: true, body: *same}
checks:
  every-event-has-a-choice: {request: chat, each_event: "$.choices[0]", exists: true}
  ends-at-limit: {request: chat, json: "$.choices[0].finish_reason", equals: length}
  counts-tokens: {request: counted, json: $.usage.completion_tokens, equals: 40}
  stream-matches-whole: {request: streamed, same_as: {request: whole}}
