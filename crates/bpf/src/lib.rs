//! BPF objects and the code that probeline puts around their programs.
