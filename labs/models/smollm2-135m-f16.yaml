about: SmolLM2-135M-Instruct with F16 weights, which show far smaller numeric faults.
extends: smollm2-135m-q8.yaml
convert:
  tools:
    pip: [gguf==0.19.0]
  run:
    - [python3, "{{ here }}/smollm2_to_gguf.py", "{{ input }}", "{{ output }}", F16]
  output: smollm2-135m-f16.gguf
