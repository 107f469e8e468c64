//! Finds devices in sysfs. None is opened: opening a Gaudi takes it from everyone else.

use std::path::{Path, PathBuf};
use std::{fmt, fs};

use crate::error::LabError;
use crate::scenario::Need;

#[derive(Clone, Debug)]
pub struct Device {
    pub kind: Need,
    /// The N of `accelN` or `renderDN`. It may change at a reboot.
    pub index: u32,
    /// Its PCI function's folder in sysfs.
    pub dir: PathBuf,
    pub name: String,
    /// The first is the one that computes.
    pub nodes: Vec<PathBuf>,
    /// A Gaudi's place on its board, which doesn't change.
    pub module: Option<u32>,
    pub driver_name: String,
    /// A driver that is part of the kernel has none.
    pub driver_version: Option<String>,
}

impl Device {
    pub fn address(&self) -> String {
        file_name(&self.dir)
    }

    pub fn driver(&self) -> String {
        match &self.driver_version {
            Some(version) => format!("{} {version}", self.driver_name),
            None => {
                let kernel = read(Path::new("/proc/sys/kernel/osrelease")).unwrap_or_default();
                format!("{} of Linux {kernel}", self.driver_name)
            }
        }
    }

    pub fn firmware(&self) -> Option<String> {
        read(&self.dir.join("cpucp_ver"))
    }

    /// What a Gaudi's driver says of it just now, unless that is "operational".
    fn trouble(&self) -> Option<String> {
        let status = read(&self.dir.join("status")).filter(|_| self.kind == Need::Gaudi)?;
        Some(status.to_lowercase()).filter(|status| status != "operational")
    }

    /// A Gaudi resets itself after each use.
    pub fn is_resetting(&self) -> bool {
        self.trouble().is_some_and(|status| status.starts_with("in "))
    }

    pub fn fault(&self) -> Option<String> {
        self.trouble().filter(|status| !status.starts_with("in "))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} at {}, {}", self.name, self.address(), file_name(&self.nodes[0]))?;
        self.module.iter().try_for_each(|module| write!(out, ", module {module}"))
    }
}

/// How a kind of device shows itself.
struct Signature {
    title: &'static str,
    vendor: &'static str,
    /// The start of its PCI class.
    pci_class: &'static str,
    /// Folders of /sys/class and of /dev, and the start of its name in both.
    class: &'static str,
    dev: &'static str,
    prefix: &'static str,
    get_driver: &'static str,
}

const GPU: Signature = Signature {
    title: "Intel GPU",
    vendor: "0x8086",
    pci_class: "0x03",
    class: "drm",
    dev: "dri",
    prefix: "renderD",
    get_driver: "run `sudo modprobe i915`, or for a recent GPU `sudo modprobe xe`",
};
const NPU: Signature = Signature {
    title: "Intel NPU",
    vendor: "0x8086",
    pci_class: "0x12",
    class: "accel",
    dev: "accel",
    prefix: "accel",
    get_driver: "install its firmware, and run `sudo modprobe intel_vpu`",
};
const GAUDI: Signature = Signature {
    title: "Intel Gaudi",
    vendor: "0x1da3",
    get_driver: "install habanalabs-dkms, and run `sudo modprobe habanalabs`",
    ..NPU
};

/// The folder that holds `sys` and `dev`.
fn root() -> PathBuf {
    let chosen = std::env::var_os("REPROLAB_DEVICE_ROOT").filter(|root| !root.is_empty());
    chosen.and_then(|root| std::path::absolute(root).ok()).unwrap_or_else(|| "/".into())
}

/// At least one device, in the order of their indexes.
pub fn discover(kind: Need) -> Result<Vec<Device>, LabError> {
    let signature = match kind {
        Need::IntelGpu => &GPU,
        Need::IntelNpu => &NPU,
        Need::Gaudi => &GAUDI,
        Need::None => return Ok(Vec::new()),
    };
    let root = root();
    let mut devices: Vec<Device> = entries(&root.join("sys/class").join(signature.class))
        .filter_map(|entry| signature.device(kind, &root, &entry))
        .collect();
    devices.sort_by_key(|device| device.index);
    if !devices.is_empty() {
        return Ok(devices);
    }
    let undriven = entries(&root.join("sys/bus/pci/devices")).find(|dir| {
        signature.is_vendor_of(dir)
            && read(&dir.join("class")).is_some_and(|class| class.starts_with(signature.pci_class))
    });
    let title = signature.title;
    Err(match undriven {
        Some(dir) => LabError::new(
            format!(
                "this host has no {kind} in use: the {title} at {} lacks its driver",
                file_name(&dir)
            ),
            signature.get_driver,
        ),
        None => LabError::new(
            format!("this host has no {kind}"),
            format!("use a host with an {title}, as with --on ssh://HOST"),
        ),
    })
}

impl Signature {
    fn is_vendor_of(&self, dir: &Path) -> bool {
        read(&dir.join("vendor")).is_some_and(|vendor| vendor == self.vendor)
    }

    fn device(&self, kind: Need, root: &Path, entry: &Path) -> Option<Device> {
        let index = file_name(entry).strip_prefix(self.prefix)?.parse().ok()?;
        let dir = entry.join("device").canonicalize().ok().filter(|dir| self.is_vendor_of(dir))?;
        let driver_name = file_name(&fs::read_link(dir.join("driver")).ok()?);
        let dev = root.join("dev").join(self.dev);
        let control = Some(dev.join(format!("accel_controlD{index}")))
            .filter(|control| kind == Need::Gaudi && control.exists());
        let name = read(&dir.join("device_type")).unwrap_or_else(|| {
            let id = read(&dir.join("device")).unwrap_or_default();
            format!("{} {}", self.title, id.trim_start_matches("0x"))
        });
        Some(Device {
            kind,
            index,
            name,
            nodes: [dev.join(file_name(entry))].into_iter().chain(control).collect(),
            module: read(&dir.join("module_id")).and_then(|module| module.parse().ok()),
            driver_version: read(&root.join("sys/module").join(&driver_name).join("version")),
            driver_name,
            dir,
        })
    }
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn read(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}
