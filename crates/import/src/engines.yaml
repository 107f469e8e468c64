# How a report's words tell its lab and its source. The first device that shows is taken.
# `command` is matched against the server's command, its variables and its image, and `report` against all the text.
devices:
  - name: gaudi
    command: 'PT_HPU_|HABANA_|habana|gaudi'
    report: 'device_config=hpu'
  - name: rocm
    command: '(?i)rocm|HIP_VISIBLE|HSA_OVERRIDE|/dev/kfd'
    report: '(?im)GGML backends\s+[^#]{0,30}\bHIP\b|found \d+ ROCm devices'
  - name: vulkan
    command: '(?i)vulkan|GGML_VK_'
    report: '(?im)GGML backends\s+[^#]{0,30}\bVulkan\b|Found [1-9] Vulkan devices'
  - name: openvino-npu
    command: 'GGML_OPENVINO_DEVICE=NPU'
  - name: openvino-gpu
    command: 'GGML_OPENVINO_DEVICE=GPU'
  - name: openvino
    command: '(?i)openvino'
  - name: cuda
    command: '--gpus|nvidia|CUDA_VISIBLE_DEVICES=\w|GGML_CUDA_|\bCUDA\d|-cuda'
    report: '(?im)GGML backends\s+[^#]{0,30}\bCUDA\b|found [1-9] CUDA devices|device_config=cuda|^GPU 0: NVIDIA'
# A command that asks for a GPU, and doesn't say whose.
any_gpu: '(?:-ngl|gpu-layers)[ =](?:[1-9]|-1|all|auto)|--tensor-split|--split-mode| -[st][sm] |gpu[-_]memory|tensor[-_]parallel|--device'
llama_cpp:
  versions: ['\bversion: +b?(\d{4,5})\b', '(?i)\bbuild(?:_info)?[:=# ]+b?(\d{4,5})\b', '\bb(\d{4,5})\b']
  repository: https://github.com/ggml-org/llama.cpp
  # conda-forge has these, which need no compiler.
  packaged: ["5649", "6191", "6402", "6441", "6999", "7126", "7327", "7423", "7700", "7880", "8224", "8606", "8646", "9222"]
  images: '^ghcr\.io/(ggml-org|ggerganov)/llama\.cpp:server'
vllm:
  versions: ['(?i)\bvllm(?:-openai[\w-]*| api server)?[ _]*(?:version)?\s*[:=]*\s*v?(\d+\.\d+\.\d+[\w.+]*\w|\d+\.\d+\.\d+)', 'LLM engine \(v(\d[\w.+]+)\)']
  images: '^(docker\.io/)?vllm/vllm-openai|gaudi-docker/'
  # By lab.
  releases:
    vllm: vllm/vllm-openai-cpu:vVERSION-x86_64
    vllm-cuda: vllm/vllm-openai:vVERSION
    vllm-rocm: vllm/vllm-openai-rocm:vVERSION
ollama:
  versions: ['(?i)ollama version(?: is)?\W{1,8}v?(\d+\.\d+\.\d+)', 'Listening on \S+ \(version (\d+\.\d+\.\d+)\)']
  images: '^(docker\.io/)?ollama/ollama'
  packaged: [0.5.12, 0.6.2, 0.6.3, 0.6.4, 0.6.5, 0.6.6, 0.6.7, 0.6.8, 0.7.0, 0.7.1, 0.8.0, 0.9.0, 0.9.6, 0.11.3, 0.11.4,
             0.11.5, 0.11.6, 0.11.7, 0.11.8, 0.11.10, 0.11.11, 0.12.0, 0.12.1, 0.12.2, 0.12.3, 0.12.4, 0.12.5, 0.12.6,
             0.12.7, 0.12.8, 0.12.9, 0.12.10, 0.12.11, 0.13.0, 0.13.5, 0.14.0, 0.15.1, 0.15.6, 0.16.1, 0.17.0, 0.17.5,
             0.17.7, 0.18.3, 0.19.0, 0.20.1, 0.20.2, 0.20.7, 0.24.0]
  releases:
    ollama: ollama/ollama:VERSION
    ollama-image: ollama/ollama:VERSION
