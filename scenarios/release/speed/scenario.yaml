extends: ../builds.yaml
name: release-speed
about: The candidate generates at least 80% as fast as the previous build. Run it on an idle machine.
# Newer servers log their CPU features only from this verbosity up.
variants:
  previous: {args: [-lv, 4]}
  candidate: {args: [-lv, 4]}
steps:
  - name: warm-up
    send:
      first: {prompt: Say hello., body: {max_tokens: 8}}
  - name: timed
    rounds: 7
    send:
      story: {prompt: Tell a story., stream: true, body: {max_tokens: 64, ignore_eos: true}}
checks:
  # Against a build without AVX2, one with it could lose half its speed and still pass.
  built-alike:
    variants: [candidate]
    log: 'system_info:'
    capture: '\b(SSE3|AVX2|AVX512|NEON|SVE) = 1'
    same_as: {variant: previous}
    trigger: true
  keeps-its-speed:
    request: story
    part: tokens_per_second
    stat: median
    at_least: {variant: previous, times: 0.8}
