about: A Llama with heads of 64 that says what a request's `say` scripts, as safetensors.
convert:
  run: [[python3, "{{ here }}/tiny", scripted-safetensors, 64, "{{ output }}"]]
  output: scripted-hf
