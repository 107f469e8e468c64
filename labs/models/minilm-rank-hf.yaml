about: ms-marco-MiniLM-L6-v2 as published (safetensors), for vLLM.
hf: cross-encoder/ms-marco-MiniLM-L6-v2
