//! The cases that run on every kernel, and those of a quick run.

use probeline_kernel_tests::Selections;

pub const SELECTIONS: Selections =
    Selections { kernel_dependent: &["harness::"], quick: &["harness::"] };
