about: A tiny random model of any architecture that vLLM and Transformers know. Extend it with a `recipe`.
recipe: {}
convert:
  run: [[python3, "{{ here }}/tiny", recipe, "{{ output }}"]]
  output: generated-hf
