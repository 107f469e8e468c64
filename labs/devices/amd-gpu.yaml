title: AMD GPU
entries: sys/class/drm/renderD{index}
vendor: "0x1002"
pci_class: "0x03"
get_driver: run `sudo modprobe amdgpu`
nodes: ["dri/renderD{index}", kfd]
facts:
  name: {file: "{pci}/product_name"}
  firmware: {file: "{pci}/vbios_version"}
  memory_bytes: {file: "{pci}/mem_info_vram_used"}
# vLLM refuses a card of which another program has a part.
busy_log: Free memory on device .* on startup is less than
# Each counts among the cards that the one before it leaves.
chosen_by:
  ROCR_VISIBLE_DEVICES: [position]
  HIP_VISIBLE_DEVICES: [position_left]
gres: gpu
resource: amd.com/gpu
process:
  env: {ROCR_VISIBLE_DEVICES: "{position}"}
docker:
  shell_flags: --device=/dev/kfd --device=/dev/dri $(groups_of /dev/kfd /dev/dri/render*)
