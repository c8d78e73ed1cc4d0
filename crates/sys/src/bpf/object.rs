//! The stages of an object in libbpf: opened, prepared and loaded.
//!
//! Preparing makes the maps and links each program into one run of instructions. That is where
//! probeline's own code goes in, with no relocation left to disturb. libbpf is called directly
//! because libbpf-rs wraps neither `bpf_object__prepare` nor `bpf_program__set_insns`.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_int};
use std::io;
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};

use libbpf_rs::PrintLevel;

use super::instruction::Instruction;
use super::{Map, MapDefinition, Program, ProgramType, check, ffi, text};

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
    /// False if its section starts with `?`, which asks not to load it unless it is chosen.
    pub is_default: bool,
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

/// A program's entry function, or one that it calls.
#[derive(Clone, Debug)]
pub struct Function {
    /// Its name.
    pub name: String,
    /// The indices of its instructions in the program.
    pub code: Range<usize>,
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

    fn map_of_section(&self, section: &str) -> Option<*mut ffi::bpf_map> {
        let name = CString::new(section).ok()?;
        // SAFETY: the object is live, and the name is only read during the call.
        let map = unsafe { ffi::bpf_object__find_map_by_name(self.0.as_ptr(), name.as_ptr()) };
        NonNull::new(map).map(NonNull::as_ptr)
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

/// An object that has been read. Nothing of it is in the kernel.
pub struct OpenObject(Handle);

impl OpenObject {
    /// Reads an ELF file. `name` goes into the names of its global variables' maps. `btf_file`
    /// has the kernel's types, if those are not to be taken from the kernel.
    pub fn open(name: &str, image: &[u8], btf_file: Option<&CStr>) -> Result<Self, LibbpfError> {
        let name = super::kernel_name(name);
        let options = ffi::bpf_object_open_opts {
            sz: size_of::<ffi::bpf_object_open_opts>() as _,
            object_name: name.as_ptr(),
            btf_custom_path: btf_file.map_or(ptr::null(), CStr::as_ptr),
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
                is_default: ffi::bpf_program__autoload(program),
            }
        };
        self.0.programs().map(describe).collect()
    }

    /// The maps that libbpf will make.
    pub fn maps(&self) -> Vec<MapDefinition> {
        self.0.maps().map(|(_, definition)| definition).collect()
    }

    /// Sets a program's type, overriding the one that libbpf derived from its section's name.
    pub fn set_type(
        &mut self,
        index: usize,
        program_type: ProgramType,
        is_sleepable: bool,
    ) -> io::Result<()> {
        let program = self.0.program(index);
        let (number, attach_type) = program_type.numbers();
        // SAFETY: the program is live.
        unsafe {
            check(ffi::bpf_program__set_autoload(program, true))?;
            check(ffi::bpf_program__set_type(program, ffi::BPF_PROG_TYPE_UNSPEC))?;
            check(ffi::bpf_program__set_type(program, number))?;
            check(ffi::bpf_program__set_flags(
                program,
                if is_sleepable { ffi::BPF_F_SLEEPABLE } else { 0 },
            ))?;
            check(ffi::bpf_program__set_expected_attach_type(program, attach_type)).map(drop)
        }
    }

    /// Names the function or tracepoint of a program whose type takes one from BTF.
    pub fn set_target(&mut self, index: usize, name: &CStr) -> Result<(), LibbpfError> {
        let program = self.0.program(index);
        logged(|| {
            // SAFETY: the program is live, and the name is only read during the call.
            check(unsafe { ffi::bpf_program__set_attach_target(program, 0, name.as_ptr()) })
                .map(drop)
        })
    }

    /// Leaves a program out.
    pub fn skip(&mut self, index: usize) -> io::Result<()> {
        // SAFETY: the program is live.
        check(unsafe { ffi::bpf_program__set_autoload(self.0.program(index), false) }).map(drop)
    }

    /// Stops libbpf from pinning the maps that ask for it, and returns their names.
    pub fn unpin_maps(&mut self) -> Vec<String> {
        // SAFETY: the map is live, and a null path clears its own.
        let unpin = |&(map, _): &(*mut _, _)| unsafe {
            !ffi::bpf_map__pin_path(map).is_null()
                && ffi::bpf_map__set_pin_path(map, ptr::null()) == 0
        };
        self.0.maps().filter(unpin).map(|(_, definition)| definition.name).collect()
    }

    /// The initial contents of a section of global variables.
    pub fn globals(&mut self, section: &str) -> Option<&mut [u8]> {
        let map = self.0.map_of_section(section)?;
        let mut size = 0;
        // SAFETY: the map is live and has that many bytes, and `self` is borrowed exclusively.
        unsafe {
            let start = ffi::bpf_map__initial_value(map, &mut size).cast::<u8>();
            Some(array(start, size as u32))
        }
    }

    /// The name of the map that holds a section of global variables.
    pub fn map_of_section(&self, section: &str) -> Option<String> {
        let wanted = self.0.map_of_section(section)?;
        self.0.maps().find(|&(map, _)| map == wanted).map(|(_, definition)| definition.name)
    }

    /// Gives the map of this name this number of entries, and these sizes of keys and values.
    pub fn resize_map(&mut self, wanted: &MapDefinition) -> io::Result<()> {
        for (map, now) in self.0.maps().filter(|(_, now)| now.name == wanted.name) {
            // SAFETY: the map is live.
            unsafe {
                check(ffi::bpf_map__set_max_entries(map, wanted.max_entries))?;
                check(ffi::bpf_map__set_key_size(map, wanted.key_size))?;
                if now.value_size != wanted.value_size {
                    check(ffi::bpf_map__set_value_size(map, wanted.value_size))?;
                }
            }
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

    /// The maps, which exist by now.
    pub fn maps(&self) -> io::Result<Vec<Map>> {
        // SAFETY: the map is live.
        let made = self.0.maps().filter(|&(map, _)| unsafe { ffi::bpf_map__autocreate(map) });
        made.map(|(map, definition)| {
            // SAFETY: the map is live.
            Ok(Map::adopt(self.0.duplicate(unsafe { ffi::bpf_map__fd(map) })?, definition))
        })
        .collect()
    }

    /// The number by which the instructions refer to the map of this name.
    pub fn descriptor_in_code(&self, name: &str) -> Option<c_int> {
        let (map, _) = self.0.maps().find(|(_, definition)| definition.name == name)?;
        // SAFETY: the map is live.
        Some(unsafe { ffi::bpf_map__fd(map) })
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

    /// The functions that [`Self::code`] is made of, in their order. Empty unless compiled with `-g`.
    pub fn functions(&self, index: usize) -> Vec<Function> {
        let program = self.0.program(index);
        // SAFETY: the program is live, and libbpf has made sure that it holds this many records.
        // An object that has any has BTF, in which the id of a type gives the type or null.
        unsafe {
            let btf = ffi::bpf_object__btf(self.0.0.as_ptr());
            let records: &[ffi::bpf_func_info] = array(
                ffi::bpf_program__func_info(program),
                ffi::bpf_program__func_info_cnt(program),
            );
            let starts = records.iter().map(|record| record.insn_off as usize);
            let ends = starts.skip(1).chain([ffi::bpf_program__insn_cnt(program) as usize]);
            let function = |(record, end): (&ffi::bpf_func_info, usize)| {
                let declaration = ffi::btf__type_by_id(btf, record.type_id).as_ref()?;
                let name = text(ffi::btf__name_by_offset(btf, declaration.name_off));
                Some(Function { name, code: record.insn_off as usize..end })
            };
            records.iter().zip(ends).filter_map(function).collect()
        }
    }

    /// Replaces a program's instructions. For each old instruction, `moved_to` has the range of the
    /// new ones that stand for it.
    pub fn set_code(
        &mut self,
        index: usize,
        code: &[Instruction],
        moved_to: &[Range<usize>],
    ) -> io::Result<()> {
        let program = self.0.program(index);
        let start = code.as_ptr().cast_mut().cast();
        // SAFETY: libbpf copies the instructions. The records are the live program's own, and
        // `self` is borrowed exclusively.
        unsafe {
            check(ffi::bpf_program__set_insns(program, start, code.len() as _))?;
            let functions = array(
                ffi::bpf_program__func_info(program),
                ffi::bpf_program__func_info_cnt(program),
            );
            // The first record of each kind must stay at instruction 0, and now covers the wrapper.
            let functions = functions.iter_mut().skip(1).map(|record| &mut record.insn_off);
            let lines = line_records(program).iter_mut().skip(1).map(|record| &mut record.insn_off);
            for at in functions.chain(lines) {
                *at = moved_to.get(*at as usize).map_or(u32::MAX, |range| range.start as u32);
            }
        }
        Ok(())
    }

    /// Has the kernel verify every program.
    pub fn load(self) -> Result<LoadedObject, LibbpfError> {
        // SAFETY: the object is live.
        logged(|| check(unsafe { ffi::bpf_object__load(self.0.0.as_ptr()) }))?;
        Ok(LoadedObject { handle: self.0 })
    }
}

/// An object whose programs are in the kernel.
pub struct LoadedObject {
    handle: Handle,
}

impl LoadedObject {
    /// One of the programs that were not skipped.
    pub fn program(&self, index: usize) -> io::Result<Program> {
        let program = self.handle.program(index);
        // SAFETY: these only read a live program.
        let (fd, attach_type) = unsafe {
            (ffi::bpf_program__fd(program), ffi::bpf_program__expected_attach_type(program))
        };
        Ok(Program { fd: self.handle.duplicate(fd)?, attach_type, target_id: 0 })
    }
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
