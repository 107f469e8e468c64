about: A two-layer qwen3moe with random weights and Q4_0 experts, generated in place (4 MB).
convert:
  tools: {pip: [gguf==0.19.0, numpy]}
  run: [[python3, "{{ here }}/tiny", qwen3moe, "{{ output }}"]]
  output: tiny-moe.gguf
