about: SmolLM2-135M-Instruct (Apache-2.0, by Hugging Face), converted to GGUF with Q8_0 weights.
hf: HuggingFaceTB/SmolLM2-135M-Instruct
files:
  config.json: 8eb740e8bbe4cff95ea7b4588d17a2432deb16e8075bc5828ff7ba9be94d982a
  model.safetensors: 5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c
  tokenizer.json: 9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c
  tokenizer_config.json: 4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df
convert:
  tools:
    pip: [gguf==0.19.0]
  run:
    - [python3, "{{ here }}/smollm2_to_gguf.py", "{{ input }}", "{{ output }}"]
  output: smollm2-135m-q8.gguf
