//! Devices, `doctor`, and patches that are tried or laid over an image.

mod discovery;
mod doctor;
mod host;
mod labs;
mod overlay;
mod patches_only;
mod request;
