//! The kernel's image as an ELF file.

use std::path::PathBuf;
use std::sync::Arc;

use object::{Object, ObjectSymbol};

use crate::image::Image;
use crate::{Binary, Bytes, Detail, Files, LoadError, SourceFrame, Symbol, debug_file};

/// An unstripped kernel. Its addresses are those that it was linked at.
pub struct Vmlinux {
    file: Bytes,
    binary: Arc<Binary>,
}

impl Vmlinux {
    /// Reads the image's symbols.
    pub fn new(file: Bytes, expected_build_id: Option<&[u8]>) -> Result<Self, LoadError> {
        Ok(Self { binary: Binary::from_bytes(file.clone(), expected_build_id)?.into(), file })
    }

    /// Whether a file is an ELF image that has not been stripped.
    pub fn has_symbols(file: &Bytes) -> bool {
        Image::parse(file).is_ok_and(|image| image.section(".symtab").is_some())
    }

    /// The image with this build id, if it is where distributions and `make install` put it.
    pub fn installed(files: &dyn Files, id: &[u8], release: &str) -> Option<Self> {
        let named = [
            format!("/usr/lib/debug/boot/vmlinux-{release}"),
            format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
            format!("/lib/modules/{release}/build/vmlinux"),
            format!("/boot/vmlinux-{release}"),
        ];
        let mut paths =
            debug_file::path_by_build_id(id).into_iter().chain(named.map(PathBuf::from));
        paths.find_map(|path| Self::new(files.read(&path).ok()?, Some(id)).ok())
    }

    /// The address of a symbol such as `_text`. Searches the whole table.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        Some(object::File::parse((*self.file).as_ref()).ok()?.symbol_by_name(name)?.address())
    }

    /// The image as any other file with code.
    pub fn binary(&self) -> &Arc<Binary> {
        &self.binary
    }

    /// The symbol that holds `address`.
    pub fn lookup(&self, address: u64) -> Option<Symbol<'_>> {
        self.binary.lookup_linked(address)
    }

    /// As [`Binary::source_frames`].
    pub fn source_frames(
        &self,
        files: &dyn Files,
        address: u64,
        detail: Detail,
    ) -> Vec<SourceFrame<'_>> {
        self.binary.source_frames_linked(files, address, detail)
    }
}
