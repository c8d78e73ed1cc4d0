//! Socket addresses, whose families BTF cannot tell apart.

use std::net::{Ipv4Addr, Ipv6Addr};

use probeline_ctypes::payload::Value;
use probeline_ctypes::payload::text::until_nul;

use super::{Decoded, Member};
use crate::trace::calls::constants::FAMILIES;

pub fn decode(bytes: &[u8]) -> Option<Decoded<'_>> {
    let (&family, rest) = bytes.split_first_chunk()?;
    let family = u16::from_le_bytes(family);
    let mut members = vec![("family", Decoded::Words(FAMILIES.describe(family.into())))];
    let unknown = || vec![("data", Decoded::Plain(Value::Text(rest)))];
    if !rest.is_empty() {
        members.extend(of_family(family.into(), rest).unwrap_or_else(unknown));
    }
    Some(Decoded::Struct(members))
}

fn of_family(family: i32, bytes: &[u8]) -> Option<Vec<Member<'_>>> {
    let number = |number: u32| Decoded::Plain(Value::Unsigned(number.into()));
    let word = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let port = || Some(("port", number(u16::from_be_bytes(*bytes.first_chunk()?).into())));
    Some(match family {
        libc::AF_LOCAL => {
            let text = |bytes| Decoded::Plain(Value::Text(bytes));
            match bytes {
                [0, name @ ..] => vec![("abstract", text(name))],
                _ => vec![("path", text(until_nul(bytes)))],
            }
        }
        libc::AF_INET => {
            let address = Ipv4Addr::from(word(2)?.to_le_bytes());
            vec![port()?, ("addr", Decoded::Words(address.to_string()))]
        }
        libc::AF_INET6 => {
            let address = Ipv6Addr::from(*bytes.get(6..)?.first_chunk::<16>()?);
            let scope = word(22).filter(|&scope| scope != 0).map(|it| ("scope_id", number(it)));
            [port()?, ("addr", Decoded::Words(address.to_string()))]
                .into_iter()
                .chain(scope)
                .collect()
        }
        libc::AF_NETLINK => vec![("pid", number(word(2)?)), ("groups", number(word(6)?))],
        _ => return None,
    })
}
