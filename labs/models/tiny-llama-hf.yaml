about: A random Llama with heads of 64, as safetensors for vLLM. It has a tokenizer, and a template with tools.
convert:
  run: [[python3, "{{ here }}/tiny", safetensors, 64, "{{ output }}"]]
  output: tiny-llama-hf
