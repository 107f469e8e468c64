//! Devices, `doctor`, and patches that are tried or laid over an image.

mod discovery;
mod doctor;
mod host;
mod overlay;
mod patches_only;
mod request;
