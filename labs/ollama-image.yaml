about: Ollama on the CPU, from upstream's image.
extends: ollama.yaml
vars: {image: "ollama/ollama:0.24.0"}
source: {image: "{{ image }}"}
runtimes: [docker]
serve: [ollama, serve]
after_start: [[ollama, create, "{{ name }}", -f, Modelfile]]
print_version: [ollama, --version]
