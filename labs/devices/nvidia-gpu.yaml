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
env:
  CUDA_VISIBLE_DEVICES: "{uuid}"
gres: gpu
resource: nvidia.com/gpu
docker:
  requests:
    - {if_any: [usr/bin/nvidia-container-runtime-hook, usr/local/bin/nvidia-container-runtime-hook], driver: nvidia, id: "{uuid}", capabilities: [gpu, compute, utility]}
    - {if_any: [etc/cdi/nvidia*, var/run/cdi/nvidia*], driver: cdi, id: "nvidia.com/gpu={uuid}"}
  requires:
    - any_of: [usr/bin/nvidia-container-runtime-hook, usr/local/bin/nvidia-container-runtime-hook, etc/cdi/nvidia*, var/run/cdi/nvidia*]
      problem: Docker has no way to hand over an NVIDIA GPU
      remedy: install nvidia-container-toolkit, and run `sudo systemctl restart docker`
  shell_flags: --gpus all
