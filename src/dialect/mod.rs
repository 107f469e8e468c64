//! What differs between engines: stream shapes, error frames, tokenizers and log-probabilities.

mod assemble;
mod reply;
pub mod scoring;
pub mod sse;
#[cfg(test)]
mod tests;

pub use reply::{Choice, Reply, marks_first_token};

pub const HEALTH_PATH: &str = "/health";
pub const MODELS_PATH: &str = "/v1/models";

/// The family of a request's path, which says what its body and its stream look like.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Chat,
    Completions,
    /// llama.cpp's own `/completion`.
    Native,
    Embeddings,
    Other,
}

impl Route {
    pub fn of(path: &str) -> Self {
        let path = path.split('?').next().unwrap_or(path).trim_end_matches('/');
        match path.rsplit('/').next() {
            _ if path.ends_with("/chat/completions") => Self::Chat,
            _ if path.ends_with("/v1/completions") => Self::Completions,
            Some("completion" | "completions" | "infill") => Self::Native,
            Some("embedding" | "embeddings") => Self::Embeddings,
            _ => Self::Other,
        }
    }
}
