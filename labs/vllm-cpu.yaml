about: vLLM for x86 CPUs with AVX2, built from source, for unquantized models with attention.
extends: vllm/common.yaml
source: {pypi: vllm==0.30.0, sha256: "5f8f4e890c042ffa1c3e103f81c35e2d96f60a0a175ac43a4adbae7006bef62b"}
runtimes: [process]
vars:
  # Attention is compiled for these head sizes only, separated by spaces. SmolLM2 has 64.
  head_sizes: 64
  # With bfloat16, a CPU that has AMX asks for kernels that this build leaves out.
  dtype: float32
  threads: 1
  kv_cache_gib: 1
  scripted_model: scripted-hf
  # Each release from 0.27 to 0.33 runs on these.
  pytorch: 2.13.0
  torchvision: 0.28.0
tools:
  conda: [python=3.12, pip, "pytorch={{ pytorch }}=cpu_mkl*", "torchvision={{ torchvision }}=cpu*",
          onednn=3.13.4=omp*, libnuma, gxx_linux-64=14, make=4.4]
  inputs: [requirements/common.txt, requirements/test/cpu.txt]
  run: [["{{ tools }}/bin/python", -s, "{{ here }}/vllm-cpu/requirements.py"]]
build:
  run:
    - ["{{ tools }}/bin/make", -C, "{{ build }}", -f, "{{ here }}/vllm-cpu/Makefile", "-j{{ jobs }}",
       "SCRIPTS={{ here }}/vllm-cpu", "SOURCE={{ source }}", "TOOLS={{ tools }}",
       "PREFIX={{ prefix }}", "HEAD_SIZES={{ head_sizes }}"]
serve: ["{{ tools }}/bin/python", -m, vllm.entrypoints.cli.main, serve, "{{ model }}",
        --host, "{{ host }}", --port, "{{ port }}", --dtype, "{{ dtype }}", --generation-config, vllm]
env:
  PYTHONPATH: "{{ prefix }}"
  PYTHONNOUSERSITE: "1"
  PYTHONDONTWRITEBYTECODE: "1"
  VLLM_TARGET_DEVICE: cpu
  VLLM_CPU_KVCACHE_SPACE: "{{ kv_cache_gib }}"
  VLLM_CPU_OMP_THREADS_BIND: nobind
  OMP_NUM_THREADS: "{{ threads }}"
  TORCH_COMPILE_DISABLE: "1"
learner: ["{{ tools }}/bin/python", "{{ here }}/models/tiny", learn, vllm, "{{ prefix }}"]
fork_server: ["{{ tools }}/bin/python", "{{ here }}/vllm/fork_server.py"]
checks:
  kernels-load: {log: Failed to import from vllm\._C, equals: 0}
hunt:
  # One goes on while another confirms a finding on an ordinary start.
  jobs: 2
  # These come from the kernels that this build leaves out, and are no faults of vLLM.
  documented_errors: [Unsupported CPU attention configuration, "'_C' object has no attribute"]
