about: all-MiniLM-L6-v2 as published (safetensors), for vLLM.
hf: sentence-transformers/all-MiniLM-L6-v2
