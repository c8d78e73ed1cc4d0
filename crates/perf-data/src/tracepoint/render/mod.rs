//! Writes values as text, without allocating and without `std::fmt`.

pub mod bytes;
pub mod network;
pub mod number;
