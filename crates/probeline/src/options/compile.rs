//! The options for compiling `.c` events.

use probeline_engine::compile::CompileOptions;

#[derive(clap::Args)]
#[command(next_help_heading = "Compiling .c events")]
pub struct CompileArgs {
    /// The clang to run [default: clang, or the newest clang-N, on PATH]
    #[arg(long, value_name = "PATH")]
    clang_path: Option<String>,

    /// Options for clang, in place of llvm.clang-opt in ~/.perfconfig
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true)]
    clang_opt: Vec<String>,
}

impl CompileArgs {
    pub fn options(&self) -> CompileOptions {
        CompileOptions { clang_path: self.clang_path.clone(), clang_opt: self.clang_opt.clone() }
    }
}
