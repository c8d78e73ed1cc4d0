//! BPF maps.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use probeline_bpf::object::MapDefinition;

use super::{check, ffi, kernel_name, new_descriptor};
use crate::shared_memory::SharedMemory;

/// The values of [`MapDefinition::map_type`] that probeline treats specially.
#[expect(missing_docs, reason = "the kernel's BPF_MAP_TYPE_* names")]
pub mod map_type {
    use super::ffi;
    pub const HASH: u32 = ffi::BPF_MAP_TYPE_HASH;
    pub const ARRAY: u32 = ffi::BPF_MAP_TYPE_ARRAY;
    pub const PROG_ARRAY: u32 = ffi::BPF_MAP_TYPE_PROG_ARRAY;
    pub const PERF_EVENT_ARRAY: u32 = ffi::BPF_MAP_TYPE_PERF_EVENT_ARRAY;
    pub const PERCPU_ARRAY: u32 = ffi::BPF_MAP_TYPE_PERCPU_ARRAY;
    pub const RINGBUF: u32 = ffi::BPF_MAP_TYPE_RINGBUF;
}

/// A map in the kernel.
pub struct Map {
    fd: OwnedFd,
    definition: MapDefinition,
}

impl Map {
    /// Makes a map.
    pub fn create(definition: MapDefinition) -> io::Result<Self> {
        let MapDefinition { map_type, key_size, value_size, max_entries, flags, .. } = definition;
        let name = kernel_name(&definition.name);
        let options = ffi::bpf_map_create_opts {
            sz: size_of::<ffi::bpf_map_create_opts>() as _,
            map_flags: flags,
            ..Default::default()
        };
        // SAFETY: both pointers outlive the call, which returns a new descriptor.
        let fd = unsafe {
            let name = name.as_ptr();
            new_descriptor(ffi::bpf_map_create(
                map_type,
                name,
                key_size,
                value_size,
                max_entries,
                &options,
            ))
        }?;
        Ok(Self { fd, definition })
    }

    /// Makes a map of one of the array types.
    pub fn array(name: &str, map_type: u32, value_size: u32, max_entries: u32) -> io::Result<Self> {
        let name = name.to_owned();
        Self::create(MapDefinition {
            name,
            map_type,
            key_size: 4,
            value_size,
            max_entries,
            flags: 0,
        })
    }

    /// Makes an array of one value, and maps that value.
    pub fn shared(name: &str, size: u32) -> io::Result<(Self, SharedMemory)> {
        let map = Self::create(MapDefinition {
            name: name.to_owned(),
            map_type: map_type::ARRAY,
            key_size: 4,
            value_size: size,
            max_entries: 1,
            flags: ffi::BPF_F_MMAPABLE,
        })?;
        let memory = SharedMemory::map(map.fd.as_fd(), size as usize)?;
        Ok((map, memory))
    }

    /// `definition` must be what the map was made from.
    pub(super) fn adopt(fd: OwnedFd, definition: MapDefinition) -> Self {
        Self { fd, definition }
    }

    /// What the map was made from.
    pub fn definition(&self) -> &MapDefinition {
        &self.definition
    }

    /// Stores a value in a hash, an array or an array of descriptors.
    pub fn set(&self, key: &[u8], value: &[u8]) -> io::Result<()> {
        use map_type::{ARRAY, HASH, PERF_EVENT_ARRAY, PROG_ARRAY};
        let MapDefinition { map_type, key_size, value_size, .. } = self.definition;
        if !matches!(map_type, HASH | ARRAY | PROG_ARRAY | PERF_EVENT_ARRAY)
            || (key.len(), value.len()) != (key_size as usize, value_size as usize)
        {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let (key, value) = (key.as_ptr().cast(), value.as_ptr().cast());
        // SAFETY: for these types the kernel reads one key and one value, of the sizes checked.
        check(unsafe { ffi::bpf_map_update_elem(self.as_raw_fd(), key, value, 0) }).map(drop)
    }

    /// Stores an event or a program. The slot is emptied when this map is dropped.
    pub fn set_descriptor(&self, slot: u32, fd: BorrowedFd) -> io::Result<()> {
        self.set(&slot.to_ne_bytes(), &fd.as_raw_fd().to_ne_bytes())
    }
}

impl AsRawFd for Map {
    fn as_raw_fd(&self) -> RawFd {
        self.fd.as_raw_fd()
    }
}
