//! `--show-*-events`: the text of records that are not samples.

use std::io::{self, Write};

use bitflags::bitflags;
use probeline_analysis::escaped;
use probeline_analysis::text::alternate_hex;
use probeline_analysis::walk::SideBandRecord;
use probeline_ctypes::payload::text::until_nul;
use probeline_perf_data::{BpfVariable, Mmap, SideBand, Word, kind};
use probeline_symbols::build_id;

bitflags! {
    /// The kinds of record that are printed among the samples.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct ShownRecords: u16 {
        /// Threads' starts, names and ends.
        const TASK = 1 << 0;
        /// Mappings.
        const MMAP = 1 << 1;
        /// Context switches.
        const SWITCH = 1 << 2;
        /// Threads' namespaces.
        const NAMESPACE = 1 << 3;
        /// New cgroups.
        const CGROUP = 1 << 4;
        /// Gaps in a ring.
        const LOST = 1 << 5;
        /// The ends of the recorder's passes over its rings.
        const ROUND = 1 << 6;
        /// BPF programs and their symbols.
        const BPF = 1 << 7;
        /// Changes to the kernel's code, and the symbols of new code.
        const TEXT_POKE = 1 << 8;
    }
}

impl ShownRecords {
    pub(super) fn includes(self, kind: u32) -> bool {
        self.intersects(match kind {
            kind::COMM | kind::FORK | kind::EXIT => Self::TASK,
            kind::MMAP | kind::MMAP2 => Self::MMAP,
            kind::SWITCH | kind::SWITCH_CPU_WIDE => Self::SWITCH,
            kind::NAMESPACES => Self::NAMESPACE,
            kind::CGROUP => Self::CGROUP,
            kind::LOST => Self::LOST,
            kind::FINISHED_ROUND => Self::ROUND,
            kind::BPF_EVENT | kind::BPF_METADATA => Self::BPF,
            kind::KSYMBOL => Self::BPF | Self::TEXT_POKE,
            kind::TEXT_POKE => Self::TEXT_POKE,
            _ => Self::empty(),
        })
    }
}

/// Appends the record's type and fields, and ends the line.
pub(super) fn write(out: &mut Vec<u8>, side_band: &SideBandRecord<'_>) -> io::Result<()> {
    write!(out, "PERF_RECORD_{}", kind::name(side_band.record.kind).unwrap_or_default())?;
    match side_band.decoded {
        SideBand::Mmap(mmap) => write_mmap(out, &mmap),
        SideBand::Comm { pid, tid, name, exec } => {
            write!(out, "{}: {}:{pid}/{tid}", if exec { " exec" } else { "" }, escaped(name))
        }
        SideBand::Fork(it) | SideBand::Exit(it) => {
            write!(out, "({}:{}):({}:{})", it.pid, it.tid, it.ppid, it.ptid)
        }
        SideBand::Lost { count, .. } => write!(out, " lost {count}"),
        SideBand::Switch { leaving, preempted, other } => {
            let (way, whose) = if leaving { ("OUT", "next") } else { ("IN", "prev") };
            write!(out, " {way:3} {:7}", if leaving && preempted { "preempt" } else { "" })?;
            if let Some([pid, tid]) = other {
                write!(out, "  {whose} pid/tid: {pid:5}/{tid:<5}")?;
            }
            Ok(())
        }
        SideBand::Namespaces { pid, tid, links } => {
            write!(out, " {pid}/{tid} - nr_namespaces: {}", links.len())?;
            write_namespaces(out, links)
        }
        SideBand::Cgroup { id, path } => write!(out, " cgroup: {id} {}", escaped(path)),
        SideBand::Ksymbol { address, len, kind, name, removed } => {
            let (flags, name) = (u8::from(removed), escaped(name));
            write!(out, " addr {address:x} len {len} type {kind} flags {flags:#x} name {name}")
        }
        SideBand::BpfEvent { kind, flags, id } => {
            write!(out, " type {kind}, flags {flags}, id {id}")
        }
        SideBand::TextPoke { address, old, new } => {
            write!(out, " {address:x} ")?;
            if let Some((name, offset)) =
                side_band.resolver.locate(kind::misc::KERNEL, address).symbol
            {
                write!(out, "{}+{offset:#x}", escaped(name))?;
            }
            write!(out, " old len {} new len {}", old.len(), new.len())?;
            write_bytes(out, "Old", old)?;
            write_bytes(out, "New", new)
        }
        SideBand::LostSamples { count, filtered } => {
            write!(out, " {} {count}", if filtered { "filtered out" } else { "lost" })
        }
        SideBand::DeferredChain { cookie, frames } => {
            write!(out, " cookie {cookie:#x}\n... FP chain: nr:{}", frames.len())?;
            let mut frames = frames.iter().enumerate();
            frames.try_for_each(|(at, frame)| write!(out, "\n..... {at:2}: {:016x}", frame.get()))
        }
        SideBand::BpfMetadata { program, variables } => {
            write!(out, " prog {}", escaped(program))?;
            variables.iter().enumerate().try_for_each(|(at, BpfVariable { name, value })| {
                let [name, value] = [&name[..], value].map(|text| escaped(until_nul(text)));
                write!(out, "\n  entry {at}: {name:>20} = {value}")
            })
        }
        SideBand::Other => Ok(()),
    }?;
    writeln!(out)
}

fn write_mmap(out: &mut Vec<u8>, mmap: &Mmap<'_>) -> io::Result<()> {
    let [start, len, pgoff] = [mmap.start, mmap.len, mmap.pgoff].map(alternate_hex);
    write!(out, " {}/{}: [{start}({len}) @ {pgoff}", mmap.pid, mmap.tid)?;
    if let Some(id) = mmap.build_id {
        write!(out, " <{}>", build_id::to_hex(id))?;
    } else if let Some(it) = mmap.inode {
        write!(out, " {:02x}:{:02x} {} {}", it.major, it.minor, it.number, it.generation)?;
    }
    let mode: String = match mmap.protection {
        None => if mmap.executable { "x" } else { "r" }.into(),
        Some([prot, flags]) => {
            let letter = |(bit, letter)| if prot & bit != 0 { letter } else { '-' };
            let sharing = if flags & 1 != 0 { 's' } else { 'p' };
            [(1, 'r'), (2, 'w'), (4, 'x')].map(letter).into_iter().chain([sharing]).collect()
        }
    };
    write!(out, "]: {mode} {}", escaped(mmap.path))
}

fn write_namespaces(out: &mut Vec<u8>, links: &[[Word; 2]]) -> io::Result<()> {
    const NAMES: [&str; 7] = ["net", "uts", "ipc", "pid", "user", "mnt", "cgroup"];
    for (index, [device, inode]) in links.iter().enumerate() {
        let before = match index {
            0 => "\n\t\t[",
            _ if index % 4 == 0 => ", \n\t\t ",
            _ => ", ",
        };
        let name = NAMES.get(index).unwrap_or(&"UNKNOWN");
        write!(out, "{before}{index}/{name}: {device}/{}", alternate_hex(inode.get()))?;
    }
    write!(out, "{}", if links.is_empty() { "" } else { "]" })
}

fn write_bytes(out: &mut Vec<u8>, age: &str, bytes: &[u8]) -> io::Result<()> {
    for row in bytes.chunks(16) {
        write!(out, "\n            {age} bytes:")?;
        row.iter().try_for_each(|byte| write!(out, " {byte:02x}"))?;
    }
    Ok(())
}
