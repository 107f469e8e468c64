about: "ms-marco-MiniLM-L6-v2 (Apache-2.0, by sentence-transformers) as GGUF: for --reranking."
# llama.cpp gives the query and the document one token type, so scores are not the publisher's. Check their order.
hf: cross-encoder/ms-marco-MiniLM-L6-v2
files:
  config.json: 380e02c93f431831be65d99a4e7e5f67c133985bf2e77d9d4eba46847190bacc
  model.safetensors: 821d1aa69520101d6e0737f78a042ae25b19e5cb9160701909d10434f4aeb0ae
  vocab.txt: 07eced375cec144d27c900241f3e339478dec958f92fddbc551f295c992038a3
convert:
  tools:
    pip: [gguf==0.19.0, safetensors==0.6.2]
  run:
    - [python3, "{{ here }}/minilm_to_gguf.py", "{{ input }}", "{{ output }}"]
  output: minilm-rank.gguf
