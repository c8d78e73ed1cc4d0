//! `flamegraph` and `data convert`, each output checked by the program that is meant to read it.

#[path = "../../../perf-data/tests/builder/mod.rs"]
mod builder;
mod ctf;
mod every_format;
mod files;
mod firefox;
mod flamegraph;
mod json;
mod parquet;
mod perfetto;
mod pprof;
mod recordings;
#[path = "../support/mod.rs"]
mod support;
mod trace_processor;
mod workplace;
