about: "all-MiniLM-L6-v2 (Apache-2.0, by sentence-transformers) as GGUF: embeddings, 384 wide."
hf: sentence-transformers/all-MiniLM-L6-v2
files:
  config.json: 953f9c0d463486b10a6871cc2fd59f223b2c70184f49815e7efbcab5d8908b41
  model.safetensors: 53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db
  vocab.txt: 07eced375cec144d27c900241f3e339478dec958f92fddbc551f295c992038a3
convert:
  tools:
    pip: [gguf==0.19.0, safetensors==0.6.2]
  run:
    - [python3, "{{ here }}/minilm_to_gguf.py", "{{ input }}", "{{ output }}"]
  output: minilm-embed.gguf
