//! The programs that were posted with perf's first BPF events. They are GPL and not in this
//! repository, so these cases exist only where `PROBELINE_EXTRA_PROGRAMS` names their folder.

use probeline_kernel_tests::*;

use crate::programs::{check_first_output, check_first_syntax};

cases![the_programs_of_2015_load_unedited, the_output_program_of_2016_loads_unedited];

fn the_programs_of_2015_load_unedited() {
    copy_extra_programs();
    check_first_syntax("foo", "fork.c");
}

fn the_output_program_of_2016_loads_unedited() {
    copy_extra_programs();
    check_first_output("test_bpf_output.c");
}
