//! `diff`: how recordings differ, as changes with their noise or in perf's columns of shares.

mod comparison;
mod json;
mod shares;
mod text;

pub use self::comparison::Comparison;
pub use self::json::write_json;
pub use self::shares::{Computation, Shares};
pub(crate) use self::text::noise_note;
