//! One binary's call frame information, handed to framehop.

use std::sync::atomic::{AtomicU32, Ordering};

use framehop::aarch64::{PtrAuthMask, UnwindRegsAarch64, UnwinderAarch64};
use framehop::x86_64::{UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder};
use gimli::{DebugFrame, EhFrame, LittleEndian};
use object::elf;
use probeline_arch::Family;

use super::expressions::may_loop;
use super::{Cache, Registers, Stack, signing};
use crate::Bytes;
use crate::binary::image::{Image, Section, Slice};

/// framehop caches rules by address. Giving each binary 4 GiB of a made-up address space lets
/// one cache serve every process, wherever each maps the file.
static NEXT_WINDOW: AtomicU32 = AtomicU32::new(0);

pub(crate) struct FrameInfo {
    link_base: u64,
    window: u64,
    unwinder: ArchUnwinder,
}

enum ArchUnwinder {
    X86_64(UnwinderX86_64<Slice>),
    Arm64(UnwinderAarch64<Slice>),
}

impl FrameInfo {
    pub fn new(file: &Bytes, debug_file: Option<&Bytes>) -> Option<Self> {
        let image = Image::parse(file).ok()?;
        let debug_image = debug_file.and_then(|file| Image::parse(file).ok());
        let debug_frame = [Some(&image), debug_image.as_ref()]
            .into_iter()
            .find_map(|image| image?.unpacked(".debug_frame"));
        let data = |section: &Section| section.data.clone();
        let eh_frame = image.section(".eh_frame");
        let decodable = |table: Slice| match image.machine {
            elf::EM_AARCH64 => signing::without_markers(&table).map_or(table, Slice::from),
            _ => table,
        };
        // Entries for discarded functions have address 0, and must not fall below the base.
        let link_base = image.base_address()? & !0x7fff_ffff;
        link_base.checked_add(1 << 32)?;
        // `.eh_frame_hdr` is left out, as it could point at entries that were never checked.
        let sections = ExplicitModuleSectionInfo {
            base_svma: link_base,
            eh_frame_svma: eh_frame.map(Section::addresses),
            eh_frame: eh_frame
                .map(data)
                .map(decodable)
                .filter(|data| !may_loop(&EhFrame::new(data, LittleEndian))),
            debug_frame: debug_frame.filter(|data| !may_loop(&DebugFrame::new(data, LittleEndian))),
            ..ExplicitModuleSectionInfo::default()
        };
        let window = u64::from(NEXT_WINDOW.fetch_add(1, Ordering::Relaxed)) << 32;
        let module =
            Module::new(String::new(), window..window + u64::from(u32::MAX), window, sections);
        let unwinder = match image.machine {
            elf::EM_X86_64 => ArchUnwinder::X86_64(holding(module)),
            elf::EM_AARCH64 => ArchUnwinder::Arm64(holding(module)),
            _ => return None,
        };
        Some(Self { link_base, window, unwinder })
    }

    /// Replaces `registers`, whose frame is at `link_address` in this file, with the caller's.
    pub(super) fn step(
        &self,
        link_address: u64,
        registers: &mut Registers,
        stack: Stack,
        cache: &mut Cache,
    ) -> Option<()> {
        let relative = u32::try_from(link_address.checked_sub(self.link_base)?).ok()?;
        let address = self.window + u64::from(relative);
        let frame = if registers.is_return {
            FrameAddress::from_return_address(address.checked_add(1)?)?
        } else {
            FrameAddress::from_instruction_pointer(address)
        };
        let read = &mut |address| stack.read(address).ok_or(());
        match (&self.unwinder, registers.arch.family) {
            (ArchUnwinder::X86_64(unwinder), Family::X86_64) => {
                let mut state = UnwindRegsX86_64::new(registers.pc, registers.sp, registers.fp);
                let caller =
                    unwinder.unwind_frame(frame, &mut state, &mut cache.x86_64, read).ok()??;
                registers.return_to(caller, state.sp(), state.bp())
            }
            (ArchUnwinder::Arm64(unwinder), Family::Arm64) => {
                let mask = PtrAuthMask(registers.arch.address_bits);
                let mut state = UnwindRegsAarch64::new_with_ptr_auth_mask(
                    mask,
                    registers.lr,
                    registers.sp,
                    registers.fp,
                );
                let caller =
                    unwinder.unwind_frame(frame, &mut state, &mut cache.arm64, read).ok()??;
                registers.return_to(caller, state.sp(), state.fp())
            }
            _ => None,
        }
    }
}

fn holding<U: Unwinder + Default>(module: U::Module) -> U {
    let mut unwinder = U::default();
    unwinder.add_module(module);
    unwinder
}
