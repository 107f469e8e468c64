about: A two-layer Qwen2-VL text model with random weights, which uses M-RoPE. It has no tokenizer.
convert:
  tools: {pip: [gguf==0.19.0, numpy]}
  run: [[python3, "{{ here }}/tiny", qwen2vl, "{{ output }}"]]
  output: tiny-mrope.gguf
