about: vLLM with the vllm-gaudi plugin on an Intel Gaudi card, from Intel's image.
extends: vllm/image.yaml
needs: [gaudi]
# The graph compiler runs on them.
wants_cpus: 8
patch_root: [python3, "{{ here }}/vllm/both_packages.py"]
vars:
  # The image's Gaudi release (here 1.24.1) must be that of the host's driver.
  image: vault.habana.ai/gaudi-docker/1.24.1/ubuntu24.04/habanalabs/vllm-0.26.0-ptupstream-2.11.0:latest
  # Lazy mode (1) needs an image with Intel's fork of PyTorch; a ptupstream image has only 0.
  lazy_mode: 0
  skip_warmup: "true"
env:
  PT_HPU_LAZY_MODE: "{{ lazy_mode }}"
  VLLM_SKIP_WARMUP: "{{ skip_warmup }}"
  OMPI_MCA_btl_vader_single_copy_mechanism: none
  HABANA_LOGS: "{{ state }}/habana-logs"
print_version:
  - python3
  - -c
  - from importlib.metadata import version; print('vllm', version('vllm'), 'vllm-gaudi', version('vllm_gaudi'))
keep_on_failure: [habana-logs]
# Without warm-up, the first request of each shape waits for the graph compiler.
timeouts: {start: 1800s, request: 900s, stall: 600s}
checks:
  runs-on-gaudi: {log: device_config=hpu, at_least: 1, trigger: true}
  no-synapse-error: {log: 'synStatus[ =]+[1-9]|Synapse is being terminated|FATAL ERROR :: MODULE', equals: 0}
