//! Structures, through the kernel's own types. Members that are zero are left out.

use probeline_ctypes::payload::{Field, Shape, Type, Value};

use super::{Decoded, Decoder, Member};
use crate::trace::calls::signature::{ArgumentKind, Parameter, members_of};
use crate::trace::capture::CopiedBytes;

/// For the `bpf` commands whose names end in one of these, the first member of the part of
/// `bpf_attr` that they use. The first line that fits counts.
const BPF_PARTS: &[(&[&str], &str)] = &[
    (&["MAP_CREATE"], "map_type"),
    (&["_ELEM", "_NEXT_KEY", "_FREEZE"], "map_fd"),
    (&["_BATCH"], "batch"),
    (&["PROG_LOAD"], "prog_type"),
    (&["OBJ_PIN", "OBJ_GET"], "pathname"),
    (&["PROG_ATTACH", "PROG_DETACH"], "target_fd"),
    (&["_RUN"], "test"),
    (&["PROG_GET_FD_BY_ID"], "prog_id"),
    (&["MAP_GET_FD_BY_ID"], "map_id"),
    (&["BTF_GET_FD_BY_ID"], "btf_id"),
    (&["LINK_GET_FD_BY_ID"], "link_id"),
    (&["_NEXT_ID"], "start_id"),
    (&["_INFO_BY_FD"], "info"),
    (&["PROG_QUERY"], "query"),
    (&["RAW_TRACEPOINT_OPEN"], "raw_tracepoint"),
    (&["BTF_LOAD"], "btf"),
    (&["TASK_FD_QUERY"], "task_fd_query"),
    (&["LINK_CREATE"], "link_create"),
    (&["LINK_UPDATE"], "link_update"),
    (&["LINK_DETACH"], "link_detach"),
    (&["ENABLE_STATS"], "enable_stats"),
    (&["ITER_CREATE"], "iter_create"),
    (&["PROG_BIND_MAP"], "prog_bind_map"),
    (&["TOKEN_CREATE"], "token_create"),
];

impl Decoder {
    /// `first` is the call's first argument.
    pub(super) fn structure<'a>(
        &'a self,
        name: &str,
        copy: CopiedBytes<'a>,
        is_array: bool,
        first: u64,
    ) -> Option<Decoded<'a>> {
        let (of, kinds, bytes) = (self.types.get(name)?, members_of(name), copy.bytes);
        Some(match name {
            "bpf_attr" => Decoded::Struct(self.members(self.bpf_part(of, first)?, kinds, bytes)),
            "perf_event_attr" => {
                // Bytes beyond the size that the caller declared are not part of the struct.
                let size = u32::from_le_bytes(*bytes.get(4..)?.first_chunk()?).max(64) as usize;
                let mut members = self.members(of.fields(), kinds, &bytes[..size.min(bytes.len())]);
                for (flag, name, meant) in [
                    ("freq", "sample_period", "sample_freq"),
                    ("watermark", "wakeup_events", "wakeup_watermark"),
                ] {
                    if members.iter().any(|member| member.0 == flag) {
                        for member in members.iter_mut().filter(|member| member.0 == name) {
                            member.0 = meant;
                        }
                    }
                }
                Decoded::Struct(members)
            }
            _ if is_array => Decoded::List(self.elements(of, kinds, bytes), copy.is_cut()),
            _ => self.value(of, kinds, bytes)?,
        })
    }

    /// The union's unnamed structs lie one after the other among its fields, each from offset 0.
    fn bpf_part<'a>(&self, of: &'a Type, command: u64) -> Option<&'a [Field]> {
        let command = self.number(ArgumentKind::Enum("bpf_cmd"), (command as u32).into());
        let Decoded::Plain(Value::Enum(_, Some(command))) = command else { return None };
        let is_its = |endings: &[&str]| endings.iter().any(|ending| command.ends_with(ending));
        let (_, first) = BPF_PARTS.iter().find(|(endings, _)| is_its(endings))?;
        let start = of.fields().iter().position(|it| it.name == *first && it.bit_offset == 0)?;
        let part = &of.fields()[start..];
        if let Shape::Struct(fields) = part[0].of.shape() {
            return Some(fields);
        }
        let aliases = part.iter().take_while(|field| field.bit_offset == 0).count();
        let others = part[aliases..].iter().take_while(|field| field.bit_offset > 0).count();
        Some(&part[..aliases + others])
    }

    /// Of a union's members, only the first is shown.
    fn members<'a>(
        &'a self,
        fields: &'a [Field],
        kinds: &[Parameter],
        bytes: &'a [u8],
    ) -> Vec<Member<'a>> {
        let mut end = 0;
        let member = |field: &'a Field| {
            let start = u64::from(field.bit_offset);
            let bits =
                if field.bits > 0 { field.bits.into() } else { u64::from(field.of.size()) * 8 };
            if start < end {
                return None;
            }
            end = start + bits;
            let own = bytes.get(start as usize / 8..bytes.len().min(end.div_ceil(8) as usize))?;
            let kind = kinds.iter().find(|it| it.name == field.name).map(|it| it.kind);
            let shown = match (field.read(bytes)?, kind) {
                // A leading enum is the struct's type, which is shown even if it is 0.
                (value, Some(kind @ ArgumentKind::Enum(_))) if start == 0 => {
                    self.number(kind, value.as_integer()? as u64)
                }
                (value, _) if value.as_integer() == Some(0) => return None,
                _ if own.iter().all(|&byte| byte == 0) => return None,
                (Value::Struct(_) | Value::Array(_), _) => self.value(&field.of, kinds, own)?,
                (value, Some(kind)) if let Some(number) = value.as_integer() => {
                    self.number(kind, number as u64)
                }
                (value, _) => Decoded::Plain(value),
            };
            Some((&*field.name, shown))
        };
        fields.iter().filter_map(member).collect()
    }

    fn value<'a>(
        &'a self,
        of: &'a Type,
        kinds: &[Parameter],
        bytes: &'a [u8],
    ) -> Option<Decoded<'a>> {
        Some(match (of.shape(), of.read(bytes)?) {
            (Shape::Struct(fields), _) => Decoded::Struct(self.members(fields, kinds, bytes)),
            (Shape::Array { element, .. }, Value::Array(_)) => {
                Decoded::List(self.elements(element, kinds, bytes), false)
            }
            (_, value) => Decoded::Plain(value),
        })
    }

    fn elements<'a>(
        &'a self,
        of: &'a Type,
        kinds: &[Parameter],
        bytes: &'a [u8],
    ) -> Vec<Decoded<'a>> {
        let each = bytes.chunks_exact(of.size().max(1) as usize);
        each.filter_map(|bytes| self.value(of, kinds, bytes)).collect()
    }
}
