title: Intel Gaudi
entries: sys/class/accel/accel{index}
vendor: "0x1da3"
pci_class: "0x12"
get_driver: install habanalabs-dkms, and run `sudo modprobe habanalabs`
nodes: ["accel/accel{index}"]
optional_nodes: ["accel/accel_controlD{index}"]
facts:
  name: {file: "{pci}/device_type"}
  # Its place on the board, which a reboot doesn't change.
  module: {file: "{pci}/module_id"}
  firmware: {file: "{pci}/cpucp_ver"}
query:
  run: [hl-smi, -Q, "bus_id,module_id,name,driver_version,memory.used", -f, "csv,noheader"]
  columns: [address, module, name, driver_version, memory_mib]
# An idle card holds 768 MiB.
busy_above: 2G
# A card resets itself after each use.
status:
  file: "{pci}/status"
  ready: ^operational$
  passing: "^in "
  remedy: look in `sudo dmesg`, and reload the habanalabs driver
busy_log: Device acquire failed
chosen_by:
  HABANA_VISIBLE_MODULES: [module]
  HABANA_VISIBLE_DEVICES: [index]
env:
  # The container runtime reads the first, and PyTorch the second.
  HABANA_VISIBLE_DEVICES: "{index}"
  HABANA_VISIBLE_MODULES: "{module}"
  OMPI_MCA_btl_vader_single_copy_mechanism: none
gres: gaudi
resource: habana.ai/gaudi
runtime_class: habana
slurm_numbers: index
docker:
  runtime:
    name: habana
    remedy: >-
      install habanalabs-container-runtime, add `"runtimes": {"habana": {"path": "/usr/bin/habana-container-runtime"}}`
      to /etc/docker/daemon.json, and run `sudo systemctl restart docker`
  capabilities: [SYS_NICE]
  host_ipc: true
  image_release: gaudi-docker/([^/]+)
  shell_flags: --runtime=habana -e HABANA_VISIBLE_DEVICES="${HABANA_VISIBLE_DEVICES:-all}" --cap-add=sys_nice --ipc=host
