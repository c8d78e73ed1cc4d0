//! What is stored compressed: MiniDebugInfo, kernel modules and debug sections.

use std::borrow::Cow;
use std::io::Read;
use std::sync::Arc;

use object::CompressedData;

use crate::Bytes;

/// A few bytes can otherwise unpack to any size. Code and DWARF shrink about tenfold at best.
const MAX_RATIO: u64 = 100;
/// This much is unpacked at any ratio.
const ALLOWANCE: u64 = 32 << 20;
const MAX_UNPACKED: u64 = 4 << 30;
/// Four times what `xz -9` needs.
const MAX_DICTIONARY_KIB: u32 = 256 << 10;

/// The most bytes that `packed` may unpack to.
pub(crate) fn size_limit(packed: &[u8]) -> u64 {
    (packed.len() as u64).saturating_mul(MAX_RATIO).clamp(ALLOWANCE, MAX_UNPACKED)
}

/// What a section holds, or `None` if it is damaged or claims more than a real one has.
pub(crate) fn unpack_section(section: CompressedData<'_>) -> Option<Cow<'_, [u8]>> {
    if section.uncompressed_size > size_limit(section.data) {
        return None;
    }
    section.decompress().ok()
}

/// What xz, zstd or gzip data holds, or `None` if it is none of them, damaged or too large.
pub(crate) fn unpack(bytes: &[u8]) -> Option<Bytes> {
    let reader: Box<dyn Read> = match bytes {
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            Box::new(lzma_rust2::XzReader::new_mem_limit(bytes, false, MAX_DICTIONARY_KIB))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(bytes).ok()?),
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::GzDecoder::new(bytes)),
        _ => return None,
    };
    let mut unpacked = Vec::new();
    let size = reader.take(size_limit(bytes) + 1).read_to_end(&mut unpacked).ok()?;
    (size as u64 <= size_limit(bytes)).then(|| Arc::new(unpacked) as Bytes)
}
