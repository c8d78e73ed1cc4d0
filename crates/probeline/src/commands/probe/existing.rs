//! Listing and deleting the probes that are there.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use glob::Pattern;
use probeline_host::files::LocalFiles;
use probeline_host::named_probes::{NamedProbes, ProbeKind};
use probeline_host::probing::RunningKernel;
use probeline_symbols::kallsyms;
use probeline_symbols::probes::definition::Definition;
use probeline_symbols::probes::{Architecture, Kernel, ProbeAddress, user_function_at};
use probeline_syntax::{number, probe};

use crate::messages::{print, say};

/// Whether a probe matches `[GROUP:]NAME`.
fn matcher(text: &str) -> Result<impl Fn(&Definition) -> bool + use<>> {
    let whole = if text.contains(':') { text.into() } else { format!("*:{text}") };
    let pattern = Pattern::new(&whole).with_context(|| format!("bad pattern '{text}'"))?;
    Ok(move |definition: &Definition| pattern.matches(&definition.event()))
}

pub fn list(pattern: &str, kernel: &RunningKernel) -> Result<()> {
    let (mut all, matches) = (NamedProbes::find()?.list()?, matcher(pattern)?);
    all.sort_by_key(|(_, definition)| definition.event());
    for (probe_kind, definition) in all.iter().filter(|(_, definition)| matches(definition)) {
        let (file, place) = read_place(*probe_kind, &definition.place, kernel).unzip();
        let file = file.flatten();
        let point =
            place.map_or(definition.place.clone(), |place| describe_place(&place, file, kernel));
        print(line(definition, &point, file))?;
    }
    Ok(())
}

/// `None` for a place in the kernel that is clear as it stands.
fn read_place<'a>(
    probe_kind: ProbeKind,
    text: &'a str,
    kernel: &RunningKernel,
) -> Option<(Option<&'a Path>, ProbeAddress)> {
    if probe_kind == ProbeKind::User {
        let (path, offset) = text.rsplit_once(':')?;
        return Some((
            Some(Path::new(path)),
            ProbeAddress::FileOffset(number::unsigned(offset.split('(').next()?)?),
        ));
    }
    // perf counts from the start of the kernel.
    let offset = number::unsigned(text.strip_prefix("_text+")?)?;
    let start = kallsyms::lines(kernel.kallsyms())
        .find(|line| line.name == "_text" && line.address != 0)?;
    Some((None, ProbeAddress::KernelAddress(start.address.wrapping_add(offset))))
}

/// `FUNCTION[+OFFSET]`, or failing that the number.
pub fn describe_place(place: &ProbeAddress, file: Option<&Path>, kernel: &RunningKernel) -> String {
    let unnamed = |number: u64| (format!("{number:#x}"), 0);
    let (function, offset) = match *place {
        ProbeAddress::KernelSymbol { ref name, offset, .. } => (name.clone(), offset),
        ProbeAddress::KernelAddress(address) => kallsyms::lines(kernel.kallsyms())
            .filter(|line| line.is_function() && (1..=address).contains(&line.address))
            .max_by_key(|line| line.address)
            .map_or(unnamed(address), |line| (line.name.into(), address - line.address)),
        ProbeAddress::FileOffset(offset) => file
            .and_then(|file| user_function_at(offset, file, &LocalFiles, Architecture::NATIVE))
            .unwrap_or(unnamed(offset)),
    };
    if offset == 0 { function } else { format!("{function}+{offset}") }
}

pub fn line(definition: &Definition, point: &str, file: Option<&Path>) -> String {
    let suffix = if definition.is_return { "%return" } else { "" };
    let file = file.map(|file| format!(" in {}", file.display())).unwrap_or_default();
    let names = definition.arguments.iter().filter_map(|argument| argument.split('=').next());
    let names: String = names.flat_map(|name| [" ", name]).collect();
    let with = if names.is_empty() { "" } else { " with" };
    format!("  {:20} (on {point}{suffix}{file}{with}{names})", definition.event())
}

pub fn delete(patterns: &[String], is_dry_run: bool) -> Result<()> {
    let probes = NamedProbes::find()?;
    let (all, mut chosen) = (probes.list()?, Vec::<&(ProbeKind, Definition)>::new());
    for pattern in patterns {
        // Other tracers keep their probes here too, so theirs must be asked for by group.
        let is_ours = |group: &str| group.split('_').next() == Some(probe::GROUP);
        let matches = matcher(pattern)?;
        let (meant, others): (Vec<_>, Vec<_>) =
            (all.iter().filter(|(_, definition)| matches(definition)))
                .partition(|(_, definition)| pattern.contains(':') || is_ours(&definition.group));
        let advice =
            others.first().map_or("probeline probe -l lists them.".into(), |(_, other)| {
                format!("To delete one of another group, name the group: {}", other.event())
            });
        ensure!(!meant.is_empty(), "no probe matches '{pattern}'\n{advice}");
        chosen.extend(meant);
    }
    chosen.sort_by_key(|(_, definition)| definition.event());
    chosen.dedup_by_key(|(_, definition)| definition.event());

    let mut failures = Vec::new();
    for (probe_kind, definition) in chosen {
        let event = definition.event();
        if is_dry_run {
            print(format_args!("-:{}/{}", definition.group, definition.name))?;
            continue;
        }
        match probes.remove(*probe_kind, definition) {
            Ok(()) => say(format_args!("Removed event: {event}")),
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {
                failures.push(format!("cannot delete {event}: it is in use; stop what traces it"))
            }
            Err(error) => failures.push(format!("cannot delete {event}: {error}")),
        }
    }
    ensure!(failures.is_empty(), failures.join("\n"));
    Ok(())
}
