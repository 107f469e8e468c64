about: A two-layer qwen3moe with random weights and Q4_0 experts, generated in place (4 MB).
convert:
  tools: {pip: [gguf==0.19.0, numpy]}
  run: [[python3, "{{ here }}/tiny-moe/generate.py", "{{ output }}"]]
  output: tiny-moe.gguf
sha256: "23fda2edd695437aa2c879c70f198bcfdec258b23f730fb32a9d92f67bdb1aa3"
