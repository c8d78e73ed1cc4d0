//! The options that several commands share. Each group turns into a part of the engine's `Config`.

mod build_ids;
mod compile;
mod filters;
mod target;

pub use self::build_ids::BuildIdArgs;
pub use self::compile::CompileArgs;
pub use self::filters::FilterArgs;
pub use self::target::TargetArgs;
