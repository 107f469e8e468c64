about: A random Llama with heads of 64. It has a tokenizer, and a template with tools.
convert:
  run: [[python3, "{{ here }}/tiny", llama, 64, "{{ output }}"]]
  output: tiny-llama-wide.gguf
