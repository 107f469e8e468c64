extends: ../engine.yaml
name: workload-cancellation
about: A client that goes away frees its slot, and the next request is served as usual.
steps:
  - name: leave
    send:
      streamed: {prompt: Tell a long story., stream: true, body: &long {max_tokens: 900, ignore_eos: true}, count: 2, disconnect: 700ms}
      whole: {prompt: Tell a longer story., body: *long, count: 2, disconnect: 700ms}
  # Nothing polls meanwhile: scenarios/polled-cancel shows why.
  - wait: 5s
  - name: look
    send:
      slots: {path: /slots}
  - name: next
    send:
      hello: {prompt: Say hello., body: {max_tokens: 12}}
checks:
  slots-are-freed: {request: slots, json: "$[*].is_processing", equals: false}
  next-undisturbed: {request: hello, same_as: solo}
