about: A LoRA adapter with which scripted-wide-hf flips the lowest bit of each byte that it says.
convert:
  run: [[python3, "{{ here }}/tiny", scripted-adapter-safetensors, 128, "{{ output }}"]]
  output: scripted-wide-hf-adapter
