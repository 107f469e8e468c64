about: A LoRA adapter with which scripted-hf flips the lowest bit of each byte that it says.
convert:
  run: [[python3, "{{ here }}/tiny", scripted-adapter-safetensors, 64, "{{ output }}"]]
  output: scripted-hf-adapter
