//! Internet addresses, in the forms of the kernel's `%pI` and `%pi`.

use std::ops::Range;

use super::bytes::{self, join};
use super::number::{self, Layout, Radix};
use crate::tracepoint::Machine;

const AF_INET: u64 = 2;
const AF_INET6: u64 = 10;

/// The letters around the `4`, `6` or `S`.
#[derive(Clone, Copy, Debug, Default)]
pub struct AddressStyle {
    /// `i` for `I`: three digits to a byte in IPv4, and no colons in IPv6.
    pub contiguous: bool,
    /// `c`: IPv6 in its shortest form.
    pub compressed: bool,
    /// `l`, or `h` on a little-endian machine: IPv4 stored backwards.
    pub reversed: bool,
    /// `p`: a socket address with its port.
    pub port: bool,
}

pub fn ipv4(out: &mut Vec<u8>, mut address: [u8; 4], style: AddressStyle) {
    if style.reversed {
        address.reverse();
    }
    let layout = Layout { precision: style.contiguous.then_some(3), ..Layout::default() };
    join(out, address, b".", |out, byte| {
        number::formatted(out, byte.into(), Radix::Unsigned, &layout);
    });
}

pub fn ipv6(out: &mut Vec<u8>, address: &[u8; 16], style: AddressStyle) {
    if style.contiguous {
        bytes::hex(out, address, b"");
    } else if style.compressed {
        compressed_ipv6(out, address);
    } else {
        join(out, address.chunks(2), b":", |out, group| bytes::hex(out, group, b""));
    }
}

fn compressed_ipv6(out: &mut Vec<u8>, address: &[u8; 16]) {
    let all: [u16; 8] = std::array::from_fn(|index| {
        u16::from_be_bytes([address[2 * index], address[2 * index + 1]])
    });
    // Mapped and ISATAP addresses end in an IPv4 address.
    let ends_in_ipv4 =
        matches!(all, [0, 0, 0, 0, 0, 0xffff, ..] | [_, _, _, _, 0 | 0x200, 0x5efe, ..]);
    let groups = if ends_in_ipv4 { &all[..6] } else { &all };
    let write = |out: &mut Vec<u8>, groups: &[u16]| {
        join(out, groups, b":", |out, &group| number::hex(out, group.into(), 1));
    };
    let zeros = longest_zeros(groups);
    if zeros.len() > 1 {
        write(out, &groups[..zeros.start]);
        out.extend_from_slice(b"::");
        write(out, &groups[zeros.end..]);
    } else {
        write(out, groups);
    }
    if ends_in_ipv4 {
        let [.., a, b, c, d] = *address;
        out.push(b':');
        ipv4(out, [a, b, c, d], AddressStyle::default());
    }
}

/// The first of the longest runs of zeros.
fn longest_zeros(groups: &[u16]) -> Range<usize> {
    let (mut longest, mut start) = (0..0, 0);
    for (index, &group) in groups.iter().enumerate() {
        if group != 0 {
            start = index + 1;
        } else if index + 1 - start > longest.len() {
            longest = start..index + 1;
        }
    }
    longest
}

/// Writes a `sockaddr_in` or a `sockaddr_in6`, and nothing for other families.
pub fn socket_address(
    out: &mut Vec<u8>,
    socket: &[u8],
    style: AddressStyle,
    machine: Machine,
) -> Option<()> {
    match machine.unsigned(socket.get(..2)?)? {
        AF_INET => ipv4(out, *socket.get(4..)?.first_chunk()?, style),
        AF_INET6 => {
            if style.port {
                out.push(b'[');
            }
            ipv6(out, socket.get(8..)?.first_chunk()?, style);
            if style.port {
                out.push(b']');
            }
        }
        _ => return Some(()),
    }
    if style.port {
        out.push(b':');
        number::decimal(out, u16::from_be_bytes(*socket.get(2..)?.first_chunk()?));
    }
    Some(())
}
