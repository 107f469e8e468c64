about: A LoRA adapter of seeded noise for tiny-llama.
convert:
  run: [[python3, "{{ here }}/tiny", adapter, 32, "{{ output }}"]]
  output: tiny-llama-adapter.gguf
