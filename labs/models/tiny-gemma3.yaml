about: A random Gemma 3 (sliding windows) with heads of 32. It has a tokenizer, and a template with tools.
convert:
  run: [[python3, "{{ here }}/tiny", gemma3, 32, "{{ output }}"]]
  output: tiny-gemma3.gguf
