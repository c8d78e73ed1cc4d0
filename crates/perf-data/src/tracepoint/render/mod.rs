//! Writes values as text, without allocating. For speed, numbers do not go through `std::fmt`.

pub mod bytes;
pub mod network;
pub mod number;
