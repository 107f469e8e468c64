extends: ../engine.yaml
name: workload-mixed-load
about: A chunked long prompt, a json_schema request and plain requests leave each other alone.
steps:
  - name: mixed
    rounds: 5
    send:
      # The server fills each batch in slot order, so only a lower slot can overtake the long prompt.
      # It must outlast the first few tokens of a schema reply, which newer servers hold back.
      long: {prompt: {tokens: 560}, stream: true, body: {max_tokens: 8, id_slot: 3}}
      capital:
        prompt: What is the capital of France?
        schema:
          type: object
          properties: {city: {enum: [Paris, Rome, Oslo]}}
          required: [city]
          additionalProperties: false
        stream: true
        body: {max_tokens: 32, id_slot: 0}
        after: 50ms
      plain: {prompt: {tokens: 10}, count: 2, stream: true, body: {max_tokens: 24}, after: 100ms}
checks:
  overlapped: {overlap: {prefill: long, first_token: capital}, trigger: true}
  plain-undisturbed: {request: plain, same_as: solo}
  long-undisturbed: {request: long, same_as: solo}
