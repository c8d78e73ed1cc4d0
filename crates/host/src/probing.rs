//! The facts about the running kernel that probes are resolved with. Each is read on first use.

use std::cell::OnceCell;

use probeline_perf_data::tracepoint::FieldKind;
use probeline_symbols::probes::Kernel;
use probeline_symbols::{Bytes, Files, build_id};
use probeline_syntax::event::TracepointPattern;

use super::files::LocalFiles;
use super::tracefs::Tracefs;
use super::{kernel, modules};

/// The running kernel, as far as placing probes depends on it.
#[derive(Default)]
pub struct RunningKernel {
    symbols: OnceCell<String>,
    traceable: OnceCell<Option<String>>,
}

impl Kernel for RunningKernel {
    fn btf(&self) -> Option<&[u8]> {
        kernel::btf().ok()
    }

    fn module_btf(&self, module: &str) -> Option<Vec<u8>> {
        kernel::module_btf(module)
    }

    fn kallsyms(&self) -> &str {
        self.symbols.get_or_init(kernel::symbols)
    }

    fn traceable_functions(&self) -> Option<&str> {
        self.traceable.get_or_init(|| Tracefs::find().ok()?.functions()).as_deref()
    }

    fn syscall_parameters(&self, call: &str) -> Option<Vec<(String, String)>> {
        let pattern =
            TracepointPattern { system: "syscalls".into(), name: format!("sys_enter_{call}") };
        let fields = Tracefs::find().ok()?.matching(&pattern).ok()?.pop()?.format.fields;
        let parameters =
            fields.into_iter().skip_while(|field| field.name != "__syscall_nr").skip(1);
        // Newer kernels add fields with the text that the parameters point to.
        let parameters = parameters.filter(|field| field.kind == FieldKind::Scalar);
        Some(parameters.map(|field| (field.name, field.type_name)).collect())
    }

    fn debug_file(&self, module: Option<&str>) -> Option<Bytes> {
        let id = module.map_or_else(kernel::build_id, modules::build_id)?;
        let hex = build_id::to_hex(&id);
        let uname = rustix::system::uname();
        let release = uname.release().to_string_lossy();
        let paths = [
            format!("/usr/lib/debug/.build-id/{}/{}.debug", hex.get(..2)?, hex.get(2..)?),
            format!("/usr/lib/debug/boot/vmlinux-{release}"),
            format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
            format!("/lib/modules/{release}/build/vmlinux"),
            format!("/boot/vmlinux-{release}"),
        ];
        let mut files = paths.iter().filter_map(|path| LocalFiles.read(path.as_ref()).ok());
        files.find(|file| build_id::of_elf((**file).as_ref()) == Some(&id))
    }
}
