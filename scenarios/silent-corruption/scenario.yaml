version: 1
about: A planted patch swaps one late token for a neighbour's. Every status is 200, and the log is quiet.
lab: llama-cpp-cpu
model: smollm2-135m-q8
args: [-t, 1, -c, 2048, -np, 4]
variants:
  stock: {expect: pass}
  planted:
    patches: [neighbour-token.patch]
    expect: {fails_any: [cats-undisturbed, rivers-undisturbed, noise-undisturbed]}
steps:
  - name: together
    rounds: 2
    send:
      cats: {prompt: Tell me about cats., stream: true, body: {max_tokens: 28}, jitter: 100ms}
      rivers: {prompt: How do rivers form?, body: {max_tokens: 28}, jitter: 100ms}
      noise: {prompt: {tokens: 24}, stream: true, body: {max_tokens: 28, ignore_eos: true}, jitter: 100ms}
checks:
  cats-undisturbed: {request: cats, same_as: solo}
  rivers-undisturbed: {request: rivers, same_as: solo}
  noise-undisturbed: {request: noise, same_as: solo}
