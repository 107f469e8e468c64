about: A Llama with heads of 128 that says what a request's `say` scripts, as GGUF.
convert:
  run: [[python3, "{{ here }}/tiny", scripted, 128, "{{ output }}"]]
  output: scripted-wide.gguf
