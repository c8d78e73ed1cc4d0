//! The options that several commands share. Each group turns into a part of the engine's `Config`.

mod build_ids;
mod compile;
mod filters;
mod target;
mod totals;

pub use self::build_ids::BuildIdArgs;
pub use self::compile::CompileArgs;
pub use self::filters::FilterArgs;
pub use self::target::TargetArgs;
pub use self::totals::{TotalsArgs, layout};
