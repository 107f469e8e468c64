about: A LoRA adapter of seeded noise for SmolLM2-135M. It changes every reply, and teaches nothing.
convert:
  tools:
    pip: [gguf==0.19.0]
  run:
    - [python3, "{{ here }}/noise_adapter.py", "{{ output }}"]
  output: smollm2-noise-adapter.gguf
