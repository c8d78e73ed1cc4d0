use std::sync::Arc;

use probeline_ctypes::arch::Architecture;
use probeline_symbols::unwind::{Cache, Code, MAX_FRAMES, Registers, walk};
use probeline_symbols::{Binary, Detail, build_id};

use crate::support::*;

#[test]
fn damaged_files_and_random_stacks_never_panic() {
    let original = compiled(crate::source::NESTED, &["-g"]);
    let code = offset_of(&original, "_init")..offset_of(&original, "_fini");
    // Most of a small program is padding.
    let used: Vec<_> =
        (0..original.len() - 8).filter(|&at| original[at..at + 4] != [0; 4]).collect();
    let mut random = fastrand::Rng::with_seed(2);
    let mut cache = Cache::default();
    let (mut loaded, mut refused) = (0, 0);
    for _ in 0..3000 {
        let mut bytes = original.clone();
        for _ in 0..random.usize(1..12) {
            let (at, width) =
                (used[random.usize(..used.len())], random.choice([1, 1, 4, 8]).unwrap());
            let values = [0, u64::MAX, u64::MAX >> 1, random.u64(..)];
            bytes[at..at + width]
                .copy_from_slice(&random.choice(values).unwrap().to_le_bytes()[..width]);
        }
        if random.u8(..10) == 0 {
            bytes.truncate(random.usize(..bytes.len()));
        }
        assert_ne!(build_id::of_elf(&bytes), Some(&[][..]));
        let Ok(binary) = Binary::from_bytes(Arc::new(bytes), None) else {
            refused += 1;
            continue;
        };
        loaded += 1;
        for offset in code.clone().step_by(13) {
            binary.lookup(offset);
            binary.source_frames(&Folder(Default::default()), offset, Detail::Lines);
            let stack: Vec<u8> =
                (0..32).flat_map(|_| random.u64(code.clone()).to_le_bytes()).collect();
            let sp = random.choice([0, 0x7000, u64::MAX - 16]).unwrap();
            let mut values = [sp; 33];
            (values[8], values[30], values[32]) = (offset, offset, offset);
            let arch = random.choice([&Architecture::X86_64, &Architecture::ARM64]).unwrap();
            let registers = Registers::from_sample(arch, u64::MAX, values).unwrap();
            let (locate, mut count) = (|address| Some(Code::InFile(&binary, address)), 0);
            let _ = walk(registers, &stack, usize::MAX, &mut cache, locate, |_| count += 1);
            assert!((1..=MAX_FRAMES).contains(&count));
        }
    }
    assert!(loaded > 500 && refused > 100, "{loaded} loaded, {refused} refused");
}
