about: A LoRA adapter with which scripted-wide flips the lowest bit of each byte that it says.
convert:
  run: [[python3, "{{ here }}/tiny", scripted-adapter, 128, "{{ output }}"]]
  output: scripted-wide-adapter.gguf
