version: 1
about: A planted patch drops a request's grammar while another slot is part-way through its prompt.
lab: llama-cpp-cpu
model: smollm2-135m-q8
args: [-t, 1, -c, 4096, -np, 4, -b, 64, -ub, 64]
limits: {memory_max: 2G, cpu_quota: 200%}
variants:
  stock: {expect: pass}
  planted:
    patches: [drop-grammar.patch]
    # Dropped at the start, the grammar gives way to prose, which the server's own parser rejects.
    # Dropped later, it gives way to JSON that breaks the schema.
    expect:
      fails_any:
        status-ok: "error frame: .*does not match the expected peg-native format"
        schema-valid: ""
steps:
  - name: mixed
    rounds: 3
    send:
      # The server fills each batch in slot order, so only a lower slot can overtake the long prompt.
      long: {prompt: {tokens: 500}, stream: true, body: {max_tokens: 4, id_slot: 3}}
      capital:
        prompt: What is the capital of France?
        schema:
          type: object
          # No model would write this code by itself, so the grammar matters to the last token.
          properties: {city: {enum: [Paris, Rome, Oslo]}, code: {const: zq-7731-xk}}
          required: [city, code]
          additionalProperties: false
        stream: true
        body: {max_tokens: 40, id_slot: 0}
        after: 50ms
      plain: {prompt: Tell me about cats., count: 2, stream: true, body: {max_tokens: 12}, after: 100ms}
checks:
  overlapped: {overlap: {prefill: long, first_token: capital}, trigger: true}
