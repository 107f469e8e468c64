about: The weights of tiny-mrope as a Qwen2 model, with one position a token. It has no tokenizer.
convert:
  tools: {pip: [gguf==0.19.0, numpy]}
  run: [[python3, "{{ here }}/tiny", qwen2, "{{ output }}"]]
  output: tiny-dense.gguf
