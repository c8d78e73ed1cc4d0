//! The switches that make Node and the JVM describe the code that they generate.

use std::env;
use std::ffi::OsString;

/// A runtime with a JIT compiler.
pub struct Runtime {
    pub name: &'static str,
    /// How the names of its files begin.
    files: &'static [&'static str],
    /// The variable from which it takes options.
    variable: &'static str,
    switches: &'static str,
    /// What can still be done for one that is running.
    remedy: &'static str,
}

const ALL: [Runtime; 2] = [
    Runtime {
        name: "Node",
        files: &["node", "libnode.so"],
        variable: "NODE_OPTIONS",
        switches: "--perf-basic-prof --interpreted-frames-native-stack",
        remedy: "",
    },
    Runtime {
        name: "Java",
        files: &["libjvm.so"],
        variable: "JAVA_TOOL_OPTIONS",
        // Its map is written at the end, so no compiled method may be freed before then.
        switches: "-XX:+PreserveFramePointer -XX:-MethodFlushing -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit",
        remedy: " For the names alone, run 'jcmd PID Compiler.perfmap' before the recording ends.",
    },
];

impl Runtime {
    /// The one that a file of this name belongs to.
    pub fn in_file(name: &[u8]) -> Option<&'static Self> {
        ALL.iter().find(|runtime| runtime.files.iter().any(|it| name.starts_with(it.as_bytes())))
    }

    /// The variables that turn the switches on in a command. The user's own options come last, and win.
    pub fn environment() -> Vec<(&'static str, OsString)> {
        let setting = |runtime: &Self| {
            let own = env::var_os(runtime.variable);
            let parts: Vec<_> = [runtime.switches.into()].into_iter().chain(own).collect();
            (runtime.variable, parts.join(" ".as_ref()))
        };
        ALL.iter().map(setting).collect()
    }

    pub fn advice(&self, pid: i32) -> String {
        let Self { name, switches, remedy, .. } = self;
        format!(
            "the code that {name} generated in process {pid} has no names\nStart it with record --jit, or with {switches}.{remedy}"
        )
    }
}
