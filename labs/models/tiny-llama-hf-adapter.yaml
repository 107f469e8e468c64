about: A LoRA adapter of seeded noise for tiny-llama-hf.
convert:
  run: [[python3, "{{ here }}/tiny", adapter-safetensors, 64, "{{ output }}"]]
  output: tiny-llama-hf-adapter
