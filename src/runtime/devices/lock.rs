//! A lock for each device, across all runs and users of a host.
//!
//! It is a `flock` on the device's folder in sysfs. Anyone may take that, it needs no file that
//! could be left behind or owned by another user, and it ends with its process.

use std::fs::{File, TryLockError};
use std::io;

use super::{Device, Pool};
use crate::scenario::Need;

type Held<'a> = Vec<(&'a Device, File)>;

/// Locks all that the pools ask for, or nothing; then it names the kind that is busy.
pub fn try_all(pools: &[Pool]) -> io::Result<Result<Held<'_>, Need>> {
    let mut held = Vec::new();
    for pool in pools {
        let enough = held.len() + pool.take;
        for device in pool.devices.iter().filter(|device| !device.is_resetting()) {
            if held.len() == enough {
                break;
            }
            let folder = File::open(&device.dir)?;
            match folder.try_lock() {
                Ok(()) => held.push((device, folder)),
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        if held.len() < enough {
            return Ok(Err(pool.kind));
        }
    }
    Ok(Ok(held))
}
