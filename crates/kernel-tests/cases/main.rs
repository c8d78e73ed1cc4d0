//! The kernel tests, one module to a topic. See `docs/testing.md`.

mod aiming;
mod arm64;
mod builtins;
mod changed_code;
mod compiling;
mod confinement;
mod counting;
mod dialect;
mod errors;
mod events;
mod explaining;
mod exporting;
mod extra;
mod filters;
mod following;
mod generated_code;
mod hangs;
mod hardware;
mod harness;
mod headers;
mod kernels;
mod languages;
mod leaks;
mod leaving;
mod libbpf;
mod lifecycle;
mod listing;
mod manual;
mod maps;
mod names;
mod newest_perf;
mod numbered;
mod option_pairs;
mod output;
mod probing;
mod programs;
mod reading;
mod replacing;
mod reports;
mod returns;
mod selections;
mod services;
mod snapshots;
mod stacks;
mod survival;
mod switching;
mod system_calls;
mod targets;
mod top;
mod totals;
mod tracing;
mod unwinding;
mod usdt;
mod wildcards;
mod workloads;
mod wrapping;

fn main() -> std::process::ExitCode {
    let topics = [
        harness::CASES,
        workloads::CASES,
        kernels::CASES,
        programs::CASES,
        dialect::CASES,
        libbpf::CASES,
        maps::CASES,
        output::CASES,
        wrapping::CASES,
        builtins::CASES,
        returns::CASES,
        hangs::CASES,
        explaining::CASES,
        leaks::CASES,
        compiling::CASES,
        headers::CASES,
        targets::CASES,
        following::CASES,
        leaving::CASES,
        option_pairs::CASES,
        tracing::CASES,
        system_calls::CASES,
        events::CASES,
        filters::CASES,
        counting::CASES,
        totals::CASES,
        wildcards::CASES,
        aiming::CASES,
        top::CASES,
        hardware::CASES,
        listing::CASES,
        probing::CASES,
        usdt::CASES,
        lifecycle::CASES,
        services::CASES,
        snapshots::CASES,
        switching::CASES,
        survival::CASES,
        newest_perf::CASES,
        errors::CASES,
        names::CASES,
        stacks::CASES,
        unwinding::CASES,
        languages::CASES,
        changed_code::CASES,
        generated_code::CASES,
        exporting::CASES,
        reports::CASES,
        confinement::CASES,
        replacing::CASES,
        manual::CASES,
        if probeline_kernel_tests::is_arm64() { arm64::CASES } else { &[] },
        if probeline_kernel_tests::has_extra_programs() { extra::CASES } else { &[] },
    ];
    probeline_kernel_tests::run(&topics, &selections::SELECTIONS)
}
