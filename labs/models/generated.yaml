about: A tiny random GGUF of any architecture that llama.cpp knows. Extend it with a `recipe`.
recipe: {}
convert:
  run: [[python3, "{{ here }}/tiny", recipe, "{{ output }}"]]
  output: generated.gguf
