extends: ../builds.yaml
name: release-memory-growth
about: Once every slot has been used, more requests take no more memory.
steps:
  - name: warm-up
    rounds: 2
    send:
      first: &request {prompt: {tokens: 24}, count: 4, body: {max_tokens: 4}}
  - name: steady
    rounds: 10
    send:
      more: *request
checks:
  flat-memory: {resource: memory_growth, step: steady, at_most: 16M}
