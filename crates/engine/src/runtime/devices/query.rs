//! What a vendor's program knows of devices beyond sysfs. A host may well do without it.

use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::Device;

/// Such a program hangs on a card that is wedged.
const PATIENCE: Duration = Duration::from_secs(30);

/// Adds to the facts of devices that are of one kind.
pub fn complete(devices: &mut [Device]) {
    let Some(query) = devices.first().and_then(|it| it.need.profile.query.clone()) else { return };
    for line in run(&query.run).unwrap_or_default().lines() {
        let cells: Vec<&str> = line.split(',').map(str::trim).collect();
        let row =
            || query.columns.iter().zip(&cells).filter(|_| cells.len() == query.columns.len());
        let Some((_, address)) = row().find(|(name, _)| *name == "address") else { continue };
        // The PCI domain may have more leading zeros than the kernel gives it.
        let address = address.to_lowercase();
        let is_meant =
            |it: &&mut Device| it.fact("address").is_some_and(|own| address.ends_with(own));
        let Some(device) = devices.iter_mut().find(is_meant) else { continue };
        let known = row().filter(|(name, value)| {
            *name != "address" && !matches!(**value, "" | "N/A") && !value.starts_with('[')
        });
        device.facts.extend(known.map(|(name, value)| (name.clone(), value.to_string())));
    }
}

fn run(argv: &[String]) -> Option<String> {
    let (program, args) = argv.split_first()?;
    // Not a pipe, which could not be read with a deadline.
    let mut output = tempfile::tempfile().ok()?;
    let mut child = Command::new(program)
        .args(args)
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
