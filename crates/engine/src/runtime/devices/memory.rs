//! Samples the memory that is in use on devices, whoever uses it.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use reprolab_core::util::lock;

use super::{Device, query};

/// A vendor's program takes tens of milliseconds for each answer.
const PERIOD: Duration = Duration::from_millis(500);

/// Stops when it is dropped.
pub struct MemoryWatch {
    devices: Vec<Device>,
    most: Arc<Mutex<Option<u64>>>,
    _stop: mpsc::Sender<()>,
}

impl MemoryWatch {
    pub(super) fn start(devices: &[Device]) -> Self {
        let (most, (stop, stopped)) = (Arc::new(Mutex::new(None)), mpsc::channel());
        let (shared, watched) = (most.clone(), devices.to_vec());
        std::thread::spawn(move || {
            while stopped.recv_timeout(PERIOD) == Err(mpsc::RecvTimeoutError::Timeout) {
                let used = in_use(&watched);
                let mut most = lock(&shared);
                *most = used.max(*most);
            }
        });
        Self { devices: devices.to_vec(), most, _stop: stop }
    }

    pub fn forget(&self) {
        self.take();
    }

    /// Since the last call, and just now.
    pub fn take_most(&self) -> Option<u64> {
        in_use(&self.devices).max(self.take())
    }

    fn take(&self) -> Option<u64> {
        lock(&self.most).take()
    }
}

/// None unless every device answers.
fn in_use(devices: &[Device]) -> Option<u64> {
    let mut devices = devices.to_vec();
    for device in &mut devices {
        device.facts.retain(|name, _| !name.starts_with("memory_"));
        device.read_facts();
    }
    devices.chunk_by_mut(|a, b| a.need.kind == b.need.kind).for_each(query::complete);
    devices.first()?;
    devices.iter().map(Device::memory_used).sum()
}
