about: A Llama with heads of 128 that says what a request's `say` scripts, as safetensors.
convert:
  run: [[python3, "{{ here }}/tiny", scripted-safetensors, 128, "{{ output }}"]]
  output: scripted-wide-hf
