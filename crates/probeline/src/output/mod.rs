//! Writes what is exported from recordings.

pub mod export;
