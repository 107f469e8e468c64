title: Intel GPU
entries: sys/class/drm/renderD{index}
vendor: "0x8086"
pci_class: "0x03"
get_driver: run `sudo modprobe i915`, or for a recent GPU `sudo modprobe xe`
nodes: ["dri/renderD{index}"]
inherit: [ZE_AFFINITY_MASK, ZE_FLAT_DEVICE_HIERARCHY, ZE_ENABLE_PCI_ID_DEVICE_ORDER]
gres: gpu
resource: gpu.intel.com/i915
process:
  sees_all: true
  if_several: with several Intel GPUs, OpenVINO has no device called GPU, and the engine falls back to the CPU or aborts
  requires:
    - any_of: [etc/OpenCL/vendors/intel*]
      problem: Intel's OpenCL driver is not installed
      remedy: run `sudo apt install intel-opencl-icd`, or use --runtime docker
docker:
  shell_flags: --device=/dev/dri $(groups_of /dev/dri/render*)
