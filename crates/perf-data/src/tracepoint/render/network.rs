//! Internet addresses, in the forms of the kernel's `%pI` and `%pi`.

use std::io::Write;
use std::net::Ipv6Addr;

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
    let ip = Ipv6Addr::from(*address);
    // The kernel ends mapped and ISATAP addresses with an IPv4 address. std does so only for mapped
    // ones, so an ISATAP address is written with a placeholder there, which is then replaced.
    if let [_, _, _, _, 0 | 0x200, 0x5efe, ..] = ip.segments() {
        let _ = write!(out, "{}", ip | Ipv6Addr::from_bits(0xffff_ffff));
        out.truncate(out.len() - "ffff:ffff".len());
        let [.., a, b, c, d] = *address;
        ipv4(out, [a, b, c, d], AddressStyle::default());
    } else {
        let _ = write!(out, "{ip}");
    }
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
