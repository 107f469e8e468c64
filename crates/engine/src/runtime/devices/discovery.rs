//! Finds devices in the kernel's folders. None is opened: that can take one from everyone else.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use reprolab_core::error::LabError;
use reprolab_core::scenario::device::Need;

use super::device::{Device, file_name, read, root};

const PCI_DEVICES: &str = "sys/bus/pci/devices";

/// At least one device, in the order of their indexes or addresses.
pub fn discover(need: &Arc<Need>) -> Result<Vec<Device>, LabError> {
    let Need { kind, profile, .. } = &**need;
    let (folder, pattern) = profile.entries.rsplit_once('/').unwrap_or(("", &profile.entries));
    let (prefix, fact) = pattern.trim_end_matches('}').rsplit_once('{').unwrap_or_default();
    let mut found = entries(&root().join(folder));
    found.sort_by_key(|entry| (entry.as_os_str().len(), entry.clone()));
    let devices: Vec<Device> =
        found.iter().filter_map(|entry| device(need, entry, prefix, fact)).collect();
    if !devices.is_empty() {
        return Ok(devices);
    }
    let undriven = entries(&root().join(PCI_DEVICES)).into_iter().find(|dir| {
        let classes = read(&dir.join("class")).zip(profile.pci_class.as_ref());
        is_vendors(need, dir)
            && classes.is_some_and(|(class, wanted)| class.starts_with(wanted))
            // A server's own display adapter has a driver, and can't compute.
            && (profile.vendor.is_some() || !dir.join("driver").is_symlink())
    });
    let title = &profile.title;
    Err(match undriven.zip(profile.get_driver.as_ref()) {
        Some((dir, remedy)) => LabError::new(
            format!(
                "this host has no {kind} in use: the {title} at {} lacks its driver",
                file_name(&dir)
            ),
            remedy,
        ),
        None => LabError::new(
            format!("this host has no {kind}"),
            format!("use a host that has such a device ({title}), as with --on ssh://HOST"),
        ),
    })
}

fn is_vendors(need: &Need, dir: &Path) -> bool {
    need.profile.vendor.is_none() || read(&dir.join("vendor")) == need.profile.vendor
}

/// The name of `entry` is `prefix`, and then the value of `fact`.
fn device(need: &Arc<Need>, entry: &Path, prefix: &str, fact: &str) -> Option<Device> {
    let (root, profile) = (root(), &need.profile);
    let value = file_name(entry).strip_prefix(prefix)?.to_owned();
    let link = match fact {
        "index" => value.parse::<u32>().ok().map(|_| entry.join("device"))?,
        _ => root.join(PCI_DEVICES).join(&value),
    };
    let dir = link.canonicalize().ok().filter(|dir| is_vendors(need, dir))?;
    let driver = file_name(&fs::read_link(dir.join("driver")).ok()?);
    let id = read(&dir.join("device")).unwrap_or_default();
    let version = read(&root.join("sys/module").join(&driver).join("version"));
    let facts = [
        ("entry", entry.to_string_lossy().into_owned()),
        ("pci", dir.to_string_lossy().into_owned()),
        ("address", file_name(&dir)),
        ("name", format!("{} {}", profile.title, id.trim_start_matches("0x"))),
        ("driver", driver),
        (fact, value),
    ];
    let facts = facts.into_iter().chain(version.map(|version| ("driver_version", version)));
    let facts = facts.map(|(name, value)| (name.to_owned(), value)).collect();
    let mut device = Device { need: need.clone(), dir, nodes: Vec::new(), facts };
    device.read_facts();
    let node = |template: &String| Some(root.join("dev").join(device.fill(template)?));
    let mut nodes: Vec<PathBuf> = profile.nodes.iter().map(node).collect::<Option<_>>()?;
    nodes.extend(profile.optional_nodes.iter().filter_map(node).filter(|node| node.exists()));
    (!nodes.is_empty()).then_some(Device { nodes, ..device })
}

fn entries(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
