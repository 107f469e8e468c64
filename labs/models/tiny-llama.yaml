about: A random Llama with heads of 32. It has a tokenizer, and a template with tools.
convert:
  run: [[python3, "{{ here }}/tiny", llama, 32, "{{ output }}"]]
  output: tiny-llama.gguf
