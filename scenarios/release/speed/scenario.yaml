extends: ../builds.yaml
name: release-speed
about: The candidate generates at least 80% as fast as the previous build. Run it on an idle machine.
steps:
  - name: warm-up
    send:
      first: {prompt: Say hello., body: {max_tokens: 8}}
  - name: timed
    rounds: 7
    send:
      story: {prompt: Tell a story., stream: true, body: {max_tokens: 64, ignore_eos: true}}
checks:
  keeps-its-speed:
    request: story
    part: tokens_per_second
    stat: median
    at_least: {variant: previous, times: 0.8}
