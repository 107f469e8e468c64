about: The weights of tiny-mrope as a Qwen2 model, with one position a token. It has no tokenizer.
convert:
  tools: {pip: [gguf==0.19.0, numpy]}
  run: [[python3, "{{ here }}/tiny-qwen.py", qwen2, "{{ output }}"]]
  output: tiny-dense.gguf
sha256: 7d9c3e37e0ca07c93ecaadcf868195ad5b24ba6eca63398e15fa080a6e0b5346
