title: GPU
entries: sys/class/drm/renderD{index}
pci_class: "0x03"
get_driver: load its kernel driver; NVIDIA's needs `sudo modprobe nvidia-drm`
nodes: ["dri/renderD{index}"]
facts:
  # Only an AMD card has the first, and only an NVIDIA card the second.
  memory_bytes: {file: "{pci}/mem_info_vram_used"}
  uuid: {file: "proc/driver/nvidia/gpus/{address}/information", capture: 'GPU UUID:\s*(GPU-[0-9a-f-]+)'}
inherit: [GGML_VK_VISIBLE_DEVICES]
gres: gpu
process:
  sees_all: true
  requires:
    - any_of: [usr/share/vulkan/icd.d/*.json, etc/vulkan/icd.d/*.json]
      problem: no Vulkan driver is installed
      remedy: run `sudo apt install mesa-vulkan-drivers`, or use --runtime docker
docker:
  requests:
    - {if_any: [usr/bin/nvidia-container-runtime-hook, usr/local/bin/nvidia-container-runtime-hook], driver: nvidia, id: "{uuid}", capabilities: [gpu, graphics, utility]}
    - {if_any: [etc/cdi/nvidia*, var/run/cdi/nvidia*], driver: cdi, id: "nvidia.com/gpu={uuid}"}
  shell_flags: --device=/dev/dri $(groups_of /dev/dri/render*)
