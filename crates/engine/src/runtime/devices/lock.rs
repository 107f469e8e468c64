//! A lock for each device, across all runs and users of a host.
//!
//! It is a `flock` on the device's folder in sysfs. Anyone may take that, it needs no file that
//! could be left behind or owned by another user, and it ends with its process.

use std::fs::{File, TryLockError};
use std::io;

use reprolab_core::scenario::RuntimeKind;

use super::{Device, Pool};

type Held = Vec<(Device, File)>;

/// Locks all that the pools ask for, or nothing; then it names the kind that is busy.
pub fn try_all(pools: &[Pool], runtime: RuntimeKind) -> io::Result<Result<Held, String>> {
    let mut held: Held = Vec::new();
    for pool in pools {
        let enough = held.len() + pool.count_to_hold(runtime);
        for device in
            pool.devices.iter().filter(|device| !device.is_resetting() && !device.is_in_use())
        {
            if held.len() == enough {
                break;
            }
            let folder = File::open(&device.dir)?;
            // One card may be of two kinds, such as `vulkan` and `amd-gpu`.
            let is_ours = held.iter().any(|(it, _)| it.dir == device.dir);
            match if is_ours { Ok(()) } else { folder.try_lock() } {
                Ok(()) => held.push((device.clone(), folder)),
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        if held.len() < enough {
            return Ok(Err(pool.need.kind.clone()));
        }
    }
    Ok(Ok(held))
}
