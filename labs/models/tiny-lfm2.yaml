about: A random LFM2 (convolutions beside attention) with heads of 32. It has a tokenizer, and a template with tools.
convert:
  run: [[python3, "{{ here }}/tiny", lfm2, 32, "{{ output }}"]]
  output: tiny-lfm2.gguf
