//! What `hl-smi` knows of Gaudi cards beyond sysfs. A host may well do without it.

use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::Device;

const FIELDS: &str = "bus_id,module_id,name,driver_version,memory.used";
/// It hangs on a card that is wedged.
const PATIENCE: Duration = Duration::from_secs(30);

/// Fills in the devices, and puts the least used first: programs other than this one take no lock.
pub fn complete(devices: &mut [Device]) {
    let table = query().unwrap_or_default();
    let rows: Vec<[&str; 5]> = table
        .lines()
        .filter_map(|line| line.split(',').map(str::trim).collect::<Vec<_>>().try_into().ok())
        .collect();
    let row_of = |device: &Device| {
        rows.iter().find(|[address, ..]| address.eq_ignore_ascii_case(&device.address()))
    };
    let known = |text: &str| (!matches!(text, "" | "N/A")).then(|| text.to_owned());
    for device in devices.iter_mut() {
        let Some([_, module, name, driver, _]) = row_of(device) else { continue };
        device.module = device.module.or(module.parse().ok());
        device.driver_version = known(driver).or(device.driver_version.take());
        if let Some(name) = known(name) {
            device.name = name;
        }
    }
    devices.sort_by_cached_key(|device| {
        let used = row_of(device).and_then(|[.., used]| used.split(' ').next()?.parse().ok());
        used.unwrap_or(u64::MAX)
    });
}

fn query() -> Option<String> {
    // Not a pipe, which could not be read with a deadline.
    let mut output = tempfile::tempfile().ok()?;
    let mut child = Command::new("hl-smi")
        .args(["-Q", FIELDS, "-f", "csv,noheader"])
        .stdin(Stdio::null())
        .stdout(output.try_clone().ok()?)
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    let began = Instant::now();
    while child.try_wait().ok()?.is_none() {
        if began.elapsed() > PATIENCE {
            child.kill().ok();
            // A process that is stuck in a driver outlives SIGKILL.
            std::thread::spawn(move || child.wait());
            return None;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let mut text = String::new();
    output.rewind().and_then(|()| output.read_to_string(&mut text)).ok()?;
    Some(text)
}
