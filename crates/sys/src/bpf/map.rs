//! BPF maps.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use super::{NOT_SUPPORTED, check, ffi, kernel_name, new_descriptor};
use crate::shared_memory::SharedMemory;

/// The values of [`MapDefinition::map_type`] that probeline treats specially.
#[expect(missing_docs, reason = "the kernel's BPF_MAP_TYPE_* names")]
pub mod map_type {
    use super::ffi;
    pub const HASH: u32 = ffi::BPF_MAP_TYPE_HASH;
    pub const LRU_HASH: u32 = ffi::BPF_MAP_TYPE_LRU_HASH;
    pub const ARRAY: u32 = ffi::BPF_MAP_TYPE_ARRAY;
    pub const PROG_ARRAY: u32 = ffi::BPF_MAP_TYPE_PROG_ARRAY;
    pub const PERF_EVENT_ARRAY: u32 = ffi::BPF_MAP_TYPE_PERF_EVENT_ARRAY;
    pub const PERCPU_ARRAY: u32 = ffi::BPF_MAP_TYPE_PERCPU_ARRAY;
    pub const PERCPU_HASH: u32 = ffi::BPF_MAP_TYPE_PERCPU_HASH;
    pub const STACK_TRACE: u32 = ffi::BPF_MAP_TYPE_STACK_TRACE;
    pub const CGROUP_ARRAY: u32 = ffi::BPF_MAP_TYPE_CGROUP_ARRAY;
    pub const RINGBUF: u32 = ffi::BPF_MAP_TYPE_RINGBUF;

    /// The types in which every index has a value.
    pub const ARRAYS: [u32; 2] = [ARRAY, PERCPU_ARRAY];
    /// The types that have a value for each CPU.
    pub(super) const PER_CPU: [u32; 3] =
        [PERCPU_ARRAY, PERCPU_HASH, ffi::BPF_MAP_TYPE_LRU_PERCPU_HASH];
    /// The types that hold plain data by key.
    pub const DATA: [u32; 8] = [
        ARRAY,
        HASH,
        PER_CPU[0],
        PER_CPU[1],
        PER_CPU[2],
        LRU_HASH,
        ffi::BPF_MAP_TYPE_LPM_TRIE,
        STACK_TRACE,
    ];

    /// A type's name in lower case, such as `percpu_hash`.
    pub fn name(map_type: u32) -> String {
        // SAFETY: it returns null or a constant C string.
        unsafe { crate::bpf::text(ffi::libbpf_bpf_map_type_str(map_type)) }
    }
}

/// The parameters that a map is created with.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "bpf(2) describes each field")]
pub struct MapDefinition {
    pub name: String,
    pub map_type: u32,
    pub key_size: u32,
    pub value_size: u32,
    pub max_entries: u32,
    pub flags: u32,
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

    /// How many values a key has: one, or one for each possible CPU.
    pub fn copies(&self) -> io::Result<usize> {
        if map_type::PER_CPU.contains(&self.definition.map_type) {
            libbpf_rs::num_possible_cpus().map_err(io::Error::other)
        } else {
            Ok(1)
        }
    }

    /// How far apart a key's values are in what the kernel reads or writes.
    fn stride(&self) -> usize {
        let MapDefinition { map_type, value_size, .. } = self.definition;
        (value_size as usize).next_multiple_of(if map_type::PER_CPU.contains(&map_type) {
            8
        } else {
            1
        })
    }

    /// Checks that the kernel will use one key of this size, and [`Self::copies`] strides.
    fn check_access(&self, key: &[u8]) -> io::Result<()> {
        let MapDefinition { map_type, key_size, .. } = self.definition;
        let is_plain = map_type::DATA.contains(&map_type)
            || [map_type::PROG_ARRAY, map_type::PERF_EVENT_ARRAY, map_type::CGROUP_ARRAY]
                .contains(&map_type);
        if is_plain && key.len() == key_size as usize {
            Ok(())
        } else {
            Err(io::ErrorKind::InvalidInput.into())
        }
    }

    /// Stores a value, for every CPU if the map has one for each.
    pub fn set(&self, key: &[u8], value: &[u8]) -> io::Result<()> {
        self.check_access(key)?;
        let mut padded = value.to_vec();
        padded.resize(self.stride(), 0);
        let values = padded.repeat(self.copies()?);
        let (key, values) = (key.as_ptr().cast(), values.as_ptr().cast());
        // SAFETY: the kernel reads as much as was checked and made above.
        check(unsafe { ffi::bpf_map_update_elem(self.as_raw_fd(), key, values, 0) }).map(drop)
    }

    /// A key's values, one after another with no padding. `None` if it has none.
    pub fn get(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        self.look_up(key, false)
    }

    /// Like [`Self::get`], but deletes the key from a hash map. Of two that try at once, one gets it.
    pub fn take(&self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        // Before Linux 5.14 the kernel refuses to do both at once.
        match self.look_up(key, true) {
            Err(error) if error.raw_os_error() == Some(NOT_SUPPORTED) => {
                let Some(value) = self.get(key)? else { return Ok(None) };
                // SAFETY: `get` has checked the key's size.
                let deleted =
                    unsafe { ffi::bpf_map_delete_elem(self.as_raw_fd(), key.as_ptr().cast()) };
                Ok(unless_absent(check(deleted))?.then_some(value))
            }
            taken => taken,
        }
    }

    fn look_up(&self, key: &[u8], deletes: bool) -> io::Result<Option<Vec<u8>>> {
        self.check_access(key)?;
        let mut values = vec![0_u8; self.stride() * self.copies()?];
        let (key, out) = (key.as_ptr().cast(), values.as_mut_ptr().cast());
        let call =
            if deletes { ffi::bpf_map_lookup_and_delete_elem } else { ffi::bpf_map_lookup_elem };
        // SAFETY: the kernel reads and writes as much as was checked and made above.
        let found = unless_absent(check(unsafe { call(self.as_raw_fd(), key, out) }))?;
        let size = self.definition.value_size as usize;
        Ok(found.then(|| {
            values.chunks(self.stride().max(1)).flat_map(|value| &value[..size]).copied().collect()
        }))
    }

    /// Every key, once, even while programs change the map.
    pub fn keys(&self) -> io::Result<Vec<Vec<u8>>> {
        // The kernel starts over if the last key has been deleted.
        const MOST_PASSES: u64 = 16;
        let (mut keys, mut last) = (Vec::new(), None::<Vec<u8>>);
        let mut seen = std::collections::HashSet::new();
        for _ in 0..=MOST_PASSES * u64::from(self.definition.max_entries) {
            let mut key = vec![0_u8; self.definition.key_size as usize];
            let previous = last.as_ref().map_or(std::ptr::null(), |key| key.as_ptr().cast());
            // SAFETY: both are keys of the map's size, and null asks for the first.
            let next = unsafe {
                ffi::bpf_map_get_next_key(self.as_raw_fd(), previous, key.as_mut_ptr().cast())
            };
            if !unless_absent(check(next))? {
                return Ok(keys);
            }
            if seen.insert(key.clone()) {
                keys.push(key.clone());
            }
            last = Some(key);
        }
        Err(io::Error::other("its keys change faster than they can be read"))
    }

    /// Empties a hash map. Returns how many keys it had.
    pub fn clear(&self) -> io::Result<usize> {
        let keys = self.keys()?;
        keys.iter().try_for_each(|key| self.take(key).map(drop))?;
        Ok(keys.len())
    }

    /// The values of a plain hash map, one after another. The kernel walks its buckets once, so this
    /// is quick even while programs change the map.
    pub fn hash_values(&self) -> io::Result<Vec<u8>> {
        const BATCH: u32 = 4096;
        let MapDefinition { map_type, key_size, value_size, .. } = self.definition;
        if map_type != map_type::HASH {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let mut keys = vec![0_u8; BATCH as usize * key_size as usize];
        let mut batch = vec![0_u8; BATCH as usize * value_size as usize];
        let (mut values, mut bucket) = (Vec::new(), 0_u32);
        loop {
            let (mut first, mut count) = (bucket, BATCH);
            // SAFETY: a hash map's position is a 32-bit bucket, and the buffers hold `count` entries.
            let result = unsafe {
                ffi::bpf_map_lookup_batch(
                    self.as_raw_fd(),
                    (&raw mut first).cast(),
                    (&raw mut bucket).cast(),
                    keys.as_mut_ptr().cast(),
                    batch.as_mut_ptr().cast(),
                    &raw mut count,
                    std::ptr::null(),
                )
            };
            // The call that finds the end returns entries too.
            let has_more = unless_absent(check(result))?;
            values.extend(&batch[..count as usize * value_size as usize]);
            if !has_more {
                return Ok(values);
            }
        }
    }

    /// Stores an event, a program or a cgroup. The slot is emptied when this map is dropped.
    pub fn set_descriptor(&self, slot: u32, fd: BorrowedFd) -> io::Result<()> {
        self.set(&slot.to_ne_bytes(), &fd.as_raw_fd().to_ne_bytes())
    }
}

impl AsRawFd for Map {
    fn as_raw_fd(&self) -> RawFd {
        self.fd.as_raw_fd()
    }
}

impl AsFd for Map {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

fn unless_absent(result: io::Result<i32>) -> io::Result<bool> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        result => result.map(|_| true),
    }
}
