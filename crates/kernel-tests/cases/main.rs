//! The kernel tests, one module to a topic. See `docs/testing.md`.

mod harness;
mod workloads;

fn main() -> std::process::ExitCode {
    probeline_kernel_tests::run(&[harness::CASES, workloads::CASES])
}
