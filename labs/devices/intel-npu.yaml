title: Intel NPU
entries: sys/class/accel/accel{index}
vendor: "0x8086"
pci_class: "0x12"
get_driver: install its firmware, and run `sudo modprobe intel_vpu`
nodes: ["accel/accel{index}"]
gres: npu
resource: npu.intel.com/accel
process: {sees_all: true}
docker:
  shell_flags: --device=/dev/accel $(groups_of /dev/accel/*)
