//! The name of a program's ELF section, which says where the program runs.

use crate::event::TracepointPattern;
use crate::probe::{self, Probe};

/// The group of every event that a probe makes.
pub const PROBE_GROUP: &str = "perf_bpf_probe";

/// libbpf's names for programs that do not trace, or that change what the kernel does.
const OTHER_KINDS: &str = "action cgroup cgroup_skb classifier flow_dissector fmod_ret freplace \
    fsession iter lirc_mode2 lsm lsm_cgroup lwt_in lwt_out lwt_seg6local lwt_xmit netfilter netkit \
    sk_lookup sk_msg sk_reuseport sk_skb socket sockops struct_ops syscall tc tcx xdp";

/// Where a program runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Section {
    /// `category:tracepoint`.
    Tracepoint(TracepointPattern),
    /// `!category:tracepoint`: nowhere, until a tracepoint's program makes a tail call to it.
    TailCalled,
    /// `name=function arguments`, and the rest of perf's forms.
    Probe(Probe),
    /// `kind/target`, or a bare `kind`.
    Libbpf {
        /// What the program is attached to.
        kind: Kind,
        /// Whether the kind ends in `.s`.
        is_sleepable: bool,
        /// What follows the slash.
        target: Option<String>,
    },
}

/// The kinds of libbpf's sections that trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named after its section")]
pub enum Kind {
    Kprobe {
        is_return: bool,
    },
    Syscall {
        is_return: bool,
    },
    Uprobe {
        is_return: bool,
    },
    Usdt,
    Tracepoint,
    RawTracepoint,
    BtfTracepoint,
    /// fentry or fexit.
    Trampoline {
        is_return: bool,
    },
    PerfEvent,
}

impl Kind {
    fn named(name: &str) -> Option<Self> {
        let is_return = name.contains("ret") || name == "fexit";
        Some(match name {
            "kprobe" | "kretprobe" | "kprobe.multi" | "kretprobe.multi" => {
                Self::Kprobe { is_return }
            }
            "uprobe" | "uretprobe" | "uprobe.multi" | "uretprobe.multi" => {
                Self::Uprobe { is_return }
            }
            "ksyscall" | "kretsyscall" => Self::Syscall { is_return },
            "usdt" => Self::Usdt,
            "tracepoint" | "tp" => Self::Tracepoint,
            "raw_tracepoint" | "raw_tp" => Self::RawTracepoint,
            "tp_btf" => Self::BtfTracepoint,
            "fentry" | "fexit" => Self::Trampoline { is_return },
            "perf_event" => Self::PerfEvent,
            _ => return None,
        })
    }

    /// The form of its target, for messages.
    pub fn target_form(self) -> &'static str {
        match self {
            Self::Kprobe { .. } | Self::Trampoline { .. } => "FUNCTION",
            Self::Syscall { .. } => "SYSCALL",
            Self::Uprobe { .. } => "FILE:FUNCTION",
            Self::Usdt => "FILE:PROVIDER:NAME",
            Self::Tracepoint => "CATEGORY:NAME",
            Self::RawTracepoint | Self::BtfTracepoint => "TRACEPOINT",
            Self::PerfEvent => "EVENT",
        }
    }
}

/// Parses a section's name. The error says what is wrong with it.
pub fn parse(text: &str) -> Result<Section, String> {
    let (first, target) = text.split_once('/').unwrap_or((text, ""));
    let name = first.strip_suffix(".s").unwrap_or(first);
    if let Some(kind) = Kind::named(name) {
        // libbpf ignores what follows perf_event.
        let target = (!target.is_empty() && kind != Kind::PerfEvent).then(|| target.to_owned());
        return Ok(Section::Libbpf { kind, is_sleepable: name != first, target });
    }
    let stem = name.split('.').next().unwrap_or(name);
    if OTHER_KINDS.split(' ').any(|other| other == stem) || Kind::named(stem).is_some() {
        return Err(format!("{first} programs are not supported"));
    }
    if let Some((system, name)) = text.split_once(':') {
        if system.starts_with('!') {
            return Ok(Section::TailCalled);
        }
        // A line's number is no tracepoint's name.
        if let Some(pattern) = tracepoint(text).filter(|_| name.parse::<u32>().is_err()) {
            return Ok(Section::Tracepoint(pattern));
        }
    }
    let probe = probe::parse(text).map_err(|error| error.message)?;
    match &probe.group {
        Some(group) if group != PROBE_GROUP => {
            Err(format!("a probe's group is {PROBE_GROUP}, not '{group}'"))
        }
        _ => Ok(Section::Probe(probe)),
    }
}

/// Parses `category:name` or `category/name`.
pub fn tracepoint(text: &str) -> Option<TracepointPattern> {
    let is_word = |half: &str| {
        !half.is_empty() && half.chars().all(|c| c.is_ascii_alphanumeric() || "_-*?[]!".contains(c))
    };
    let (system, name) = text.split_once([':', '/']).filter(|(a, b)| is_word(a) && is_word(b))?;
    Some(TracepointPattern { system: system.into(), name: name.into() })
}

/// Parses a libbpf probe's target: `FUNCTION` or `FILE:FUNCTION`, with any offset or line.
pub fn function(text: &str, is_return: bool) -> Result<Probe, String> {
    let (file, place) = match text.split_once(':') {
        Some((file, place))
            if place.starts_with("0x")
                || !place.starts_with(|c: char| c == ':' || c.is_ascii_digit()) =>
        {
            (Some(file.to_owned()), place)
        }
        _ => (None, text),
    };
    let suffix = if is_return { "%return" } else { "" };
    if place.contains([' ', ';', '=', '%']) {
        return Err(format!("'{place}' is not a function"));
    }
    let probe = probe::parse(&format!("{place}{suffix}")).map_err(|error| error.message)?;
    Ok(Probe { exec: file, ..probe })
}

/// In a kprobe's target, a plain name before the colon is a kernel module and not a file.
pub fn in_module(mut probe: Probe) -> Probe {
    probe.module = probe.exec.take_if(|name| !name.contains(['/', '.']));
    probe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn perfs_forms() {
        let probe = |name: Option<&str>, function| {
            Ok(Section::Probe(Probe {
                name: name.map(Into::into),
                ..Probe::function(function, false)
            }))
        };
        assert_eq!(parse("do_fork"), probe(None, "do_fork"));
        assert_eq!(parse("fork=_do_fork"), probe(Some("fork"), "_do_fork"));
        assert_eq!(parse("socket=sock_create"), probe(Some("socket"), "sock_create"));
        assert!(matches!(parse("exec=/bin/a:b;perf_bpf_probe:f=g"), Ok(Section::Probe(_))));
        assert!(matches!(parse("vfs_read:12"), Ok(Section::Probe(_))));
        assert_eq!(parse("!syscalls:sys_enter_open"), Ok(Section::TailCalled));
        let pattern = TracepointPattern { system: "syscalls".into(), name: "sys_enter_*".into() };
        assert_eq!(parse("syscalls:sys_enter_*"), Ok(Section::Tracepoint(pattern)));
    }

    #[test]
    fn libbpfs_forms() {
        for (text, kind, is_sleepable, target) in [
            ("kretprobe", Kind::Kprobe { is_return: true }, false, None),
            ("uprobe.s//bin/a:f", Kind::Uprobe { is_return: false }, true, Some("/bin/a:f")),
            ("tp/sched/sched_switch", Kind::Tracepoint, false, Some("sched/sched_switch")),
            ("fexit/", Kind::Trampoline { is_return: true }, false, None),
            ("perf_event/1", Kind::PerfEvent, false, None),
        ] {
            let target = target.map(Into::into);
            assert_eq!(parse(text), Ok(Section::Libbpf { kind, is_sleepable, target }));
        }
    }

    #[test]
    fn a_target_has_a_file_unless_its_colon_is_the_functions_own() {
        let file = |text| function(text, false).unwrap().exec;
        assert_eq!(file("/my bin/a:ns::f+4").unwrap(), "/my bin/a");
        assert_eq!(file("a:0x10").unwrap(), "a");
        assert_eq!([file("ns::f"), file("open.c:12"), file("vfs_*")], [None, None, None]);
        assert!(function("f+4", true).is_err() && function("f count", false).is_err());
    }

    #[test]
    fn other_names_are_refused() {
        for bad in
            ["", "=f", "a=", "probe:a=f", "a:", "a=f\nb", "xdp", "lsm.s/x", "kprobe.session/f"]
        {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
