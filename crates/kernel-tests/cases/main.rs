//! The kernel tests, one module to a topic. See `docs/testing.md`.

mod builtins;
mod compiling;
mod errors;
mod events;
mod harness;
mod headers;
mod lifecycle;
mod programs;
mod reading;
mod targets;
mod workloads;

fn main() -> std::process::ExitCode {
    probeline_kernel_tests::run(&[
        harness::CASES,
        workloads::CASES,
        programs::CASES,
        compiling::CASES,
        headers::CASES,
        targets::CASES,
        events::CASES,
        lifecycle::CASES,
        errors::CASES,
    ])
}
