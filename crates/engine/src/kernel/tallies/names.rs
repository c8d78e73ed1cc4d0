//! The names of the cgroups and the kernel functions that keys hold by number.

use std::collections::HashMap;

use probeline_analysis::escaped;
use probeline_host::cgroups::Hierarchy;
use probeline_host::kernel;
use probeline_host::kernel_image::KernelImage;
use probeline_symbols::{KernelTable, kallsyms};

/// Each list is read when it is first needed.
#[derive(Default)]
pub struct Names {
    cgroups: Option<HashMap<u64, String>>,
    /// All symbols, with those of modules and BPF programs, which are slow to read.
    symbols: Option<Option<KernelTable>>,
}

impl Names {
    /// Makes it read the lists anew, since they change.
    pub fn forget(&mut self) {
        *self = Self::default();
    }

    pub fn cgroup(&mut self, id: u64) -> String {
        let paths = self.cgroups.get_or_insert_with(|| {
            let all = Hierarchy::find().map(|hierarchy| hierarchy.all()).unwrap_or_default();
            all.into_iter()
                .map(|(id, path)| (id, escaped(path.as_os_str().as_encoded_bytes())))
                .collect()
        });
        paths.get(&id).cloned().unwrap_or_else(|| format!("[cgroup {id}]"))
    }

    pub fn function(&mut self, address: u64) -> String {
        let image = KernelImage::get().filter(|image| image.code.contains(&address));
        let found = match image {
            Some(image) => image.lookup(address),
            None => {
                (self.symbols.get_or_insert_with(|| kallsyms::parse(&kernel::symbols())).as_ref())
                    .and_then(|table| table.lookup(address))
            }
        };
        found.map_or("[unknown]".into(), |symbol| escaped(symbol.name))
    }
}
