//! The machine code of the programs that are in the kernel now, whoever loaded them.

use libbpf_rs::btf::{Btf, BtfType};
use libbpf_rs::query::{ProgInfoIter, ProgInfoQueryOptions};

/// One compiled function.
pub struct CompiledFunction {
    /// Where it starts.
    pub address: u64,
    /// Its size in bytes.
    pub length: u32,
    /// The name that `/proc/kallsyms` has for it.
    pub name: String,
}

/// Lists the functions that we are allowed to see. Listing programs requires `CAP_SYS_ADMIN`.
pub fn compiled_functions() -> Vec<CompiledFunction> {
    let wanted = (ProgInfoQueryOptions::default().include_jited_ksyms(true))
        .include_jited_func_lens(true)
        .include_prog_tags(true)
        .include_func_info(true);
    let mut found = Vec::new();
    for program in ProgInfoIter::with_query_opts(wanted) {
        let btf = if program.btf_id != 0 { Btf::from_prog_id(program.id).ok() } else { None };
        let functions = program.jited_ksyms.iter().zip(&program.jited_func_lens);
        for (index, ((address, &length), tag)) in functions.zip(&program.prog_tags).enumerate() {
            let declared = btf.as_ref().zip(program.func_info.get(index));
            let declared = declared
                .and_then(|(btf, info)| btf.type_by_id::<BtfType>(info.type_id.into())?.name());
            let name = declared.unwrap_or(&program.name).display();
            let name = format!("bpf_prog_{:016x}_{name}", u64::from_be_bytes(tag.0));
            found.push(CompiledFunction { address: address.addr() as u64, length, name });
        }
    }
    found.retain(|function| function.address != 0);
    found
}
