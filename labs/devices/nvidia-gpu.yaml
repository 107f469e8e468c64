title: NVIDIA GPU
entries: proc/driver/nvidia/gpus/{address}
vendor: "0x10de"
pci_class: "0x03"
get_driver: install NVIDIA's driver, and run `sudo modprobe nvidia`
nodes: ["nvidia{index}"]
optional_nodes: [nvidiactl, nvidia-uvm, nvidia-uvm-tools]
facts:
  index: {file: "{entry}/information", capture: 'Device Minor:\s*(\d+)'}
  name: {file: "{entry}/information", capture: 'Model:\s*(.+)'}
  uuid: {file: "{entry}/information", capture: 'GPU UUID:\s*(GPU-[0-9a-f-]+)'}
  firmware: {file: "{entry}/information", capture: 'Video BIOS:\s*([0-9a-fA-F.]+)'}
query:
  run: [nvidia-smi, "--query-gpu=pci.bus_id,uuid,name,driver_version,memory.used", "--format=csv,noheader"]
  columns: [address, uuid, name, driver_version, memory_mib]
chosen_by:
  CUDA_VISIBLE_DEVICES: [position, uuid]
# vLLM refuses a card of which another program has a part.
busy_log: Free memory on device .* on startup is less than|busy or unavailable
gres: gpu
resource: nvidia.com/gpu
runtime_class: nvidia
# Older releases of vLLM take no UUID. A container has only its own cards, and needs neither variable.
process:
  env: {CUDA_VISIBLE_DEVICES: "{position}", CUDA_DEVICE_ORDER: PCI_BUS_ID}
docker:
  requests:
    - {if_any: [usr/bin/nvidia-container-runtime-hook, usr/local/bin/nvidia-container-runtime-hook], driver: nvidia, id: "{uuid}", capabilities: [gpu, compute, utility]}
    - {if_any: [etc/cdi/nvidia*, var/run/cdi/nvidia*], driver: cdi, id: "nvidia.com/gpu={uuid}"}
  requires:
    - any_of: [usr/bin/nvidia-container-runtime-hook, usr/local/bin/nvidia-container-runtime-hook, etc/cdi/nvidia*, var/run/cdi/nvidia*]
      problem: Docker has no way to hand over an NVIDIA GPU
      remedy: install nvidia-container-toolkit, and run `sudo systemctl restart docker`
  shell_flags: --gpus all
