about: A LoRA adapter with which scripted flips the lowest bit of each byte that it says.
convert:
  run: [[python3, "{{ here }}/tiny", scripted-adapter, 64, "{{ output }}"]]
  output: scripted-adapter.gguf
