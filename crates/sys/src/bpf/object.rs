//! An object's way through libbpf: opened, prepared, loaded.
//!
//! Preparing makes the maps and links each program into one run of instructions. That is where
//! probeline's own code goes in, with no relocation left to disturb.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};

use libbpf_rs::PrintLevel;
use probeline_bpf::code::wrapper::Wrapped;
use probeline_bpf::instruction::Instruction;
use probeline_bpf::object::MapDefinition;

use super::{Map, Program, ProgramType, check, ffi};

thread_local! {
    static LOG: RefCell<String> = const { RefCell::new(String::new()) };
}

/// A failure, with the warnings that libbpf would have printed.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct LibbpfError {
    /// The errno, which may be one of libbpf's own.
    pub cause: io::Error,
    /// The warnings, with the verifier's log among them.
    pub log: String,
}

fn logged<T>(call: impl FnOnce() -> io::Result<T>) -> Result<T, LibbpfError> {
    libbpf_rs::set_print(Some((PrintLevel::Warn, |_, text| {
        LOG.with_borrow_mut(|log| *log += &text)
    })));
    let result = call();
    let log = LOG.take();
    result.map_err(|cause| LibbpfError { cause, log })
}

/// One program of an object.
#[derive(Clone, Debug)]
pub struct ProgramInfo {
    /// The name of its function.
    pub name: String,
    /// The name of its section.
    pub section: String,
    /// How many instructions its function has, without those that it calls.
    pub entry_length: usize,
}

/// The line of C that some instructions came from.
#[derive(Clone, Debug)]
pub struct SourceLine {
    /// The first of those instructions.
    pub instruction: usize,
    /// The file, as the compiler was given it.
    pub file: String,
    /// The line's number, or 0 for code that belongs to none.
    pub line: u32,
    /// The line itself.
    pub text: String,
}

/// Owns a `bpf_object`. The pointers to its programs and maps are valid while it lives.
struct Handle(NonNull<ffi::bpf_object>);

impl Handle {
    fn programs(&self) -> impl Iterator<Item = *mut ffi::bpf_program> {
        // SAFETY: the object is live, and `previous` is null or one of its programs.
        walk(|previous| unsafe { ffi::bpf_object__next_program(self.0.as_ptr(), previous) })
    }

    fn program(&self, index: usize) -> *mut ffi::bpf_program {
        self.programs().nth(index).expect("the index of one of the object's programs")
    }

    fn maps(&self) -> impl Iterator<Item = (*mut ffi::bpf_map, MapDefinition)> {
        // SAFETY: the object is live, and `previous` is null or one of its maps.
        let maps = walk(|previous| unsafe { ffi::bpf_object__next_map(self.0.as_ptr(), previous) });
        // SAFETY: these only read a live map.
        maps.map(|map| unsafe {
            let definition = MapDefinition {
                name: text(ffi::bpf_map__name(map)),
                map_type: ffi::bpf_map__type(map),
                key_size: ffi::bpf_map__key_size(map),
                value_size: ffi::bpf_map__value_size(map),
                max_entries: ffi::bpf_map__max_entries(map),
                flags: ffi::bpf_map__map_flags(map),
            };
            (map, definition)
        })
    }

    /// A descriptor of our own for one that the object holds.
    fn duplicate(&self, fd: c_int) -> io::Result<OwnedFd> {
        // SAFETY: the object keeps it open while `self` is borrowed.
        unsafe { BorrowedFd::borrow_raw(check(fd)?) }.try_clone_to_owned()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: we own it, and no pointer into it outlives a borrow of `self`.
        unsafe { ffi::bpf_object__close(self.0.as_ptr()) }
    }
}

fn walk<T>(next: impl Fn(*mut T) -> *mut T) -> impl Iterator<Item = *mut T> {
    let first = NonNull::new(next(ptr::null_mut()));
    std::iter::successors(first, move |item| NonNull::new(next(item.as_ptr()))).map(NonNull::as_ptr)
}

/// # Safety
/// `string` must be null or a C string.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let string = (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) });
    string.unwrap_or_default().to_string_lossy().into_owned()
}

/// An object that has been read. Nothing of it is in the kernel.
pub struct OpenObject(Handle);

impl OpenObject {
    /// Reads an ELF file. `name` goes into the names of its global variables' maps.
    pub fn open(name: &str, image: &[u8]) -> Result<Self, LibbpfError> {
        let name = super::kernel_name(name);
        let options = ffi::bpf_object_open_opts {
            sz: size_of::<ffi::bpf_object_open_opts>() as _,
            object_name: name.as_ptr(),
            ..Default::default()
        };
        logged(|| {
            // SAFETY: libbpf copies what it needs of the arguments before it returns.
            let object = unsafe {
                ffi::bpf_object__open_mem(image.as_ptr().cast(), image.len() as _, &options)
            };
            NonNull::new(object).map(Handle).map(Self).ok_or_else(io::Error::last_os_error)
        })
    }

    /// The programs. Their positions are the indices that other methods take.
    pub fn programs(&self) -> Vec<ProgramInfo> {
        // SAFETY: these only read a live program.
        let describe = |program: *mut _| unsafe {
            ProgramInfo {
                name: text(ffi::bpf_program__name(program)),
                section: text(ffi::bpf_program__section_name(program)),
                entry_length: ffi::bpf_program__insn_cnt(program) as usize,
            }
        };
        self.0.programs().map(describe).collect()
    }

    /// The maps that libbpf will make.
    pub fn maps(&self) -> Vec<MapDefinition> {
        self.0.maps().map(|(_, definition)| definition).collect()
    }

    /// Sets a program's type, in place of whatever libbpf made of its section's name.
    pub fn set_type(&mut self, index: usize, program_type: ProgramType) -> io::Result<()> {
        let program = self.0.program(index);
        // SAFETY: the program is live.
        unsafe {
            check(ffi::bpf_program__set_type(program, ffi::BPF_PROG_TYPE_UNSPEC))?;
            check(ffi::bpf_program__set_type(program, program_type as u32))?;
            check(ffi::bpf_program__set_expected_attach_type(program, 0)).map(drop)
        }
    }

    /// Changes the number of entries of the map with this name, if there is one.
    pub fn resize_map(&mut self, name: &str, entries: u32) -> io::Result<()> {
        for (map, _) in self.0.maps().filter(|(_, definition)| definition.name == name) {
            // SAFETY: the map is live.
            check(unsafe { ffi::bpf_map__set_max_entries(map, entries) })?;
        }
        Ok(())
    }

    /// Makes the maps, and relocates the programs for this kernel.
    pub fn prepare(self) -> Result<PreparedObject, LibbpfError> {
        // SAFETY: the object is live.
        logged(|| check(unsafe { ffi::bpf_object__prepare(self.0.0.as_ptr()) }))?;
        Ok(PreparedObject(self.0))
    }
}

/// An object whose maps exist and whose programs are ready to load.
pub struct PreparedObject(Handle);

impl PreparedObject {
    /// A program's instructions, followed by those of the functions that it calls.
    pub fn code(&self, index: usize) -> Vec<Instruction> {
        let program = self.0.program(index);
        // SAFETY: a live program has this many `bpf_insn`s, which `Instruction` is laid out as.
        unsafe {
            let start = ffi::bpf_program__insns(program).cast::<Instruction>();
            array(start.cast_mut(), ffi::bpf_program__insn_cnt(program) as u32).to_vec()
        }
    }

    /// Where a program's instructions came from, in their order. Empty unless compiled with `-g`.
    pub fn source_lines(&self, index: usize) -> Vec<SourceLine> {
        let program = self.0.program(index);
        // SAFETY: the program is live, and an object with line records has the BTF they refer to.
        unsafe {
            let btf = ffi::bpf_object__btf(self.0.0.as_ptr());
            let lines = line_records(program).iter().map(|record| SourceLine {
                instruction: record.insn_off as usize,
                file: text(ffi::btf__name_by_offset(btf, record.file_name_off)),
                line: record.line_col >> 10,
                text: text(ffi::btf__name_by_offset(btf, record.line_off)),
            });
            lines.collect()
        }
    }

    /// Replaces a program by its wrapped form.
    pub fn set_code(&mut self, index: usize, wrapped: &Wrapped) -> io::Result<()> {
        let program = self.0.program(index);
        let code = wrapped.code.as_ptr().cast_mut().cast();
        // SAFETY: libbpf copies the instructions. The records are the live program's own, and
        // `self` is borrowed exclusively.
        unsafe {
            check(ffi::bpf_program__set_insns(program, code, wrapped.code.len() as _))?;
            let functions = array(
                ffi::bpf_program__func_info(program),
                ffi::bpf_program__func_info_cnt(program),
            );
            // The first record of each kind must stay at instruction 0, and now covers the wrapper.
            let functions = functions.iter_mut().skip(1).map(|record| &mut record.insn_off);
            let lines = line_records(program).iter_mut().skip(1).map(|record| &mut record.insn_off);
            functions.chain(lines).for_each(|at| *at = at.wrapping_add(wrapped.shift as u32));
        }
        Ok(())
    }

    /// Has the kernel verify every program.
    pub fn load(self) -> Result<LoadedObject, LibbpfError> {
        let handle = self.0;
        logged(|| {
            // SAFETY: the object is live, and so are the programs and maps that it lists.
            unsafe {
                check(ffi::bpf_object__load(handle.0.as_ptr()))?;
                let programs = (handle.programs())
                    .map(|program| handle.duplicate(ffi::bpf_program__fd(program)).map(Program));
                let maps = handle.maps().map(|(map, definition)| {
                    Ok(Map::adopt(handle.duplicate(ffi::bpf_map__fd(map))?, definition))
                });
                Ok(LoadedObject {
                    programs: programs.collect::<io::Result<_>>()?,
                    maps: maps.collect::<io::Result<_>>()?,
                })
            }
        })
    }
}

/// What an object put into the kernel.
pub struct LoadedObject {
    /// Its programs, in the order of [`OpenObject::programs`].
    pub programs: Vec<Program>,
    /// Its maps.
    pub maps: Vec<Map>,
}

/// # Safety
/// `program` must be live for `'a`, and its records not otherwise borrowed.
unsafe fn line_records<'a>(program: *mut ffi::bpf_program) -> &'a mut [ffi::bpf_line_info] {
    // SAFETY: libbpf holds this many records, and refuses objects whose records are smaller.
    unsafe { array(ffi::bpf_program__line_info(program), ffi::bpf_program__line_info_cnt(program)) }
}

/// # Safety
/// `start` must be null, or point to `length` items that nothing else uses during `'a`.
unsafe fn array<'a, T>(start: *mut T, length: u32) -> &'a mut [T] {
    if start.is_null() {
        return &mut [];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(start, length as usize) }
}
