//! Files that are stored compressed: MiniDebugInfo and kernel modules.

use std::io::Read;
use std::sync::Arc;

use crate::Bytes;

/// Far above the largest modules. A few bytes can otherwise unpack to any size.
const MAX_UNPACKED: u64 = 1 << 30;
/// Four times what `xz -9` needs.
const MAX_DICTIONARY_KIB: u32 = 256 << 10;

/// What xz, zstd or gzip data holds, or `None` if it is none of them or is damaged.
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
    let size = reader.take(MAX_UNPACKED).read_to_end(&mut unpacked).ok()?;
    ((size as u64) < MAX_UNPACKED).then(|| Arc::new(unpacked) as Bytes)
}
