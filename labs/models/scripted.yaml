about: A Llama with heads of 64 that says what a request's `say` scripts, as GGUF.
convert:
  run: [[python3, "{{ here }}/tiny", scripted, 64, "{{ output }}"]]
  output: scripted.gguf
