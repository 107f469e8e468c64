about: A two-layer Qwen2-VL text model with random weights, which uses M-RoPE. It has no tokenizer.
convert:
  tools: {pip: [gguf==0.19.0, numpy]}
  run: [[python3, "{{ here }}/tiny-qwen.py", qwen2vl, "{{ output }}"]]
  output: tiny-mrope.gguf
sha256: 1d8eaae474d3bc4fd8aa8abcb7a092565c6af162eb8152f84f8cd5b4ae91391b
