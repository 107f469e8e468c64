//! founding
