//! From a probe's text to new events in tracefs: all of them, or none.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use probeline_host::files::LocalFiles;
use probeline_host::named_probes::{NamedProbes, ProbeKind};
use probeline_host::probing::RunningKernel;
use probeline_symbols::probes::definition::Definition;
use probeline_symbols::probes::fetch::{Argument, Fetch, Start};
use probeline_symbols::probes::usdt::Usdt;
use probeline_symbols::probes::{
    Architecture, ProbeAddress, Site, definition, resolve_named, usdt,
};
use probeline_syntax::probe::{ArgumentSource, Probe, as_identifier};
use probeline_sys::mapped_file::open_regular;

use super::{Args, existing, file_of, resolve};
use crate::messages::{note, print, say, warn};

const NATIVE: &Architecture = Architecture::NATIVE;

pub struct NewEvent {
    /// A definition for each of its places. Those of a uprobe still lack the path of the file.
    definitions: Vec<Definition>,
    file: Option<PathBuf>,
    /// Its first place, for people.
    point: String,
}

pub fn plan(args: &Args, text: &str, kernel: &RunningKernel) -> Result<Vec<NewEvent>> {
    let static_name = text
        .trim_start_matches('%')
        .strip_prefix("sdt_")
        .filter(|name| name.contains(':') && !name.contains('='));
    if let Some(name) = static_name {
        let file = args.file()?.context("a USDT probe requires its file; name that with -x")?;
        return plan_static(name, &file, kernel);
    }
    let probe = args.parse(text)?;
    let file = file_of(&probe)?;
    let resolved = match &file {
        Some(file) => resolve_named(&probe, file, &LocalFiles, kernel, NATIVE)?,
        None => resolve(&probe, None, kernel)?,
    };
    resolved.notes.iter().for_each(note);
    // The kernel would record a number for a read that failed, with nothing to tell it by.
    let is_whole = |site: &&Site| site.arguments.iter().all(|it| it.fetch != Fetch::failing());
    let sites: Vec<_> = resolved.sites.iter().filter(is_whole).collect();
    if sites.len() < resolved.sites.len() {
        let advice = "Give the probe to -e directly, which records them all.";
        ensure!(!sites.is_empty(), "no place has all of the arguments\n{advice}");
        warn(format_args!("a named probe leaves out the places that lack an argument. {advice}"));
    }
    let mut events = Vec::new();
    for site in sites {
        // A return probe on a return instruction lasts only for that one, so nothing can unwind through it.
        let returns =
            site.returns.iter().map(|breakpoint| ProbeAddress::FileOffset(breakpoint.offset));
        let own = site.returns.is_empty().then(|| site.place.clone());
        for place in returns.chain(own) {
            let definition = Definition {
                is_return: probe.is_return,
                group: probe.event_group(),
                name: probe.event_name(Some(&site.function)),
                place: definition::place(&place),
                arguments: spell_all(&probe, site)?,
            };
            join(&mut events, definition, &site.place, file.as_deref(), kernel);
        }
    }
    Ok(events)
}

fn plan_static(wanted: &str, file: &Path, kernel: &RunningKernel) -> Result<Vec<NewEvent>> {
    let pattern = glob::Pattern::new(wanted).with_context(|| format!("bad pattern '{wanted}'"))?;
    let is_wanted = |provider: &str, name: &str| pattern.matches(&format!("{provider}:{name}"));
    let found = usdt::in_file(file, &is_wanted, &LocalFiles, kernel, NATIVE)?;
    let mut events = Vec::new();
    for places in found.chunk_by(|a, b| (&a.provider, &a.name) == (&b.provider, &b.name)) {
        warn_of_shadowed_semaphore(file, places)?;
        for (found, arguments) in places.iter().zip(static_arguments(places)) {
            let place = ProbeAddress::FileOffset(found.offset);
            let semaphore = found.semaphore.map(|at| format!("({at:#x})")).unwrap_or_default();
            let definition = Definition {
                is_return: false,
                group: as_identifier(&format!("sdt_{}", found.provider)),
                name: as_identifier(&found.name),
                place: definition::place(&place) + &semaphore,
                arguments,
            };
            join(&mut events, definition, &place, Some(file), kernel);
        }
    }
    let file = file.display();
    ensure!(
        !events.is_empty(),
        "{file} has no USDT probe {wanted}\n'probeline list -x FILE sdt' lists its probes."
    );
    Ok(events)
}

/// Only a running probeline can set the semaphore in the kernel's stead.
fn warn_of_shadowed_semaphore(file: &Path, places: &[Usdt]) -> Result<()> {
    let page_size = rustix::param::page_size() as u64;
    let miscounted = usdt::miscounted(file, places, page_size, &LocalFiles, NATIVE)?;
    if miscounted.iter().any(|semaphore| semaphore.is_shadowed) {
        let Usdt { provider, name, .. } = &places[0];
        warn(format_args!(
            "as a named probe, {provider}:{name} fires only in processes that started before its recording, \
             because the kernel misplaces its semaphore; a usdt/ program has no such limit"
        ));
    }
    Ok(())
}

/// The arguments at each place of one USDT probe. The kernel gives all places the same fields, so
/// an argument is left out unless it can be read everywhere, and as the same type.
fn static_arguments(places: &[Usdt]) -> Vec<Vec<String>> {
    let mut lists = vec![Vec::new(); places.len()];
    let count = places.iter().map(|place| place.operands.len()).max().unwrap_or(0);
    for index in 0..count {
        let spell_at = |found: &Usdt| {
            let operand = found.operands.get(index).ok_or("some places do not have it")?;
            if operand.type_name() != places[0].operands[index].type_name() {
                return Err("its type differs from place to place".to_owned());
            }
            let argument = operand.argument.as_ref().map_err(Clone::clone)?;
            spell(argument, &ProbeAddress::FileOffset(found.offset)).ok_or_else(|| {
                format!("a named probe cannot read {}, though a usdt/ program can", operand.text)
            })
        };
        match places.iter().map(spell_at).collect::<Result<Vec<_>, _>>() {
            Ok(spelled) => lists.iter_mut().zip(spelled).for_each(|(list, text)| list.push(text)),
            Err(cause) => {
                let Usdt { provider, name, .. } = &places[0];
                warn(format_args!("leaving out arg{} of {provider}:{name}: {cause}", index + 1));
            }
        }
    }
    lists
}

/// What `$params` or `$vars` stands for is left out if the kernel cannot read it.
fn spell_all(probe: &Probe, site: &Site) -> Result<Vec<String>> {
    let has_all_variables = probe
        .arguments
        .iter()
        .any(|it| matches!(it.value, ArgumentSource::Parameters | ArgumentSource::Variables));
    let mut spelled = Vec::new();
    for argument in &site.arguments {
        let name = &argument.name;
        // A program's global is found from the instruction pointer, which is the caller's by then.
        let is_lost =
            probe.is_return && probe.exec.is_some() && argument.fetch.start == Start::ProbedAddress;
        let cause = if is_lost {
            "which is a program's global, at a return"
        } else {
            "which is computed, a signed bit-field, or a big-endian value in a register"
        };
        match spell(argument, &site.place).filter(|_| !is_lost) {
            Some(text) => spelled.push(text),
            None if has_all_variables && site.variables.iter().any(|it| it.name == *name) => {
                note(format_args!("leaving out '{name}' in {}, {cause}", site.function));
            }
            None => {
                bail!("a named probe cannot read '{name}', {cause}\nGive the probe to -e directly.")
            }
        }
    }
    Ok(spelled)
}

fn spell(argument: &Argument, place: &ProbeAddress) -> Option<String> {
    Some(format!("{}={}", argument.name, definition::argument(argument, place, NATIVE)?))
}

/// Adds a place to the event of its name, which may be the first.
fn join(
    events: &mut Vec<NewEvent>,
    definition: Definition,
    place: &ProbeAddress,
    file: Option<&Path>,
    kernel: &RunningKernel,
) {
    match events.iter_mut().find(|event| event.definitions[0].event() == definition.event()) {
        Some(event) => event.definitions.push(definition),
        None => events.push(NewEvent {
            definitions: vec![definition],
            file: file.map(Into::into),
            point: existing::describe_place(place, file, kernel),
        }),
    }
}

pub fn add(args: &Args, mut events: Vec<NewEvent>) -> Result<()> {
    if args.dry_run || events.is_empty() {
        let lines = events.iter().flat_map(|event| event.complete(event.file.as_deref()));
        return Ok(print(String::from_iter(lines.map(|line| format!("{line}\n"))))?);
    }
    let (probes, mut made) = (NamedProbes::find()?, Vec::new());
    if let Err(error) =
        events.iter_mut().try_for_each(|event| event.create(&probes, args.force, &mut made))
    {
        for (probe_kind, definition) in &made {
            if let Err(error) = probes.remove(*probe_kind, definition) {
                warn(format_args!(
                    "{} was added, and cannot be removed again: {error}",
                    definition.event()
                ));
            }
        }
        return Err(error);
    }
    say(if events.len() == 1 { "Added new event:" } else { "Added new events:" });
    for NewEvent { definitions, file, point } in &events {
        say(existing::line(&definitions[0], point, file.as_deref()));
    }
    let last = events.last().map(|event| event.definitions[0].event()).unwrap_or_default();
    say(format_args!(
        "\nIt stays until it is deleted with -d. Use it like this:\n\n\tprobeline record -e {last} -a sleep 1"
    ));
    Ok(())
}

impl NewEvent {
    fn complete(&self, path: Option<&Path>) -> Vec<Definition> {
        let prefix = path.map(|path| format!("{}:", path.display())).unwrap_or_default();
        let whole =
            |it: &Definition| Definition { place: format!("{prefix}{}", it.place), ..it.clone() };
        self.definitions.iter().map(whole).collect()
    }

    /// Notes the event in `made` as soon as it exists.
    fn create(
        &mut self,
        probes: &NamedProbes,
        force: bool,
        made: &mut Vec<(ProbeKind, Definition)>,
    ) -> Result<()> {
        // The kernel would take a second definition of a name as another place for someone's event.
        let Definition { group, name, .. } = self.definitions[0].clone();
        let numbered = (1..).map(|number| format!("{name:.56}_{number}")).take_while(|_| force);
        let free =
            [name.clone()].into_iter().chain(numbered).find(|name| !probes.is_taken(&group, name));
        let free = free.with_context(|| {
            format!("{group}:{name} already exists\nName the new one with NAME=, delete the old one with -d, or add -f.")
        })?;
        self.definitions.iter_mut().for_each(|definition| definition.name.clone_from(&free));

        // tracefs has no quoting, so a path that it would split is reached through a descriptor.
        let is_plain = |path: &Path| {
            path.as_os_str()
                .as_encoded_bytes()
                .iter()
                .all(|it| it.is_ascii_graphic() && !b"#(%".contains(it))
        };
        let held: Option<File> =
            self.file.as_deref().filter(|path| !is_plain(path)).map(open_regular).transpose()?;
        let path = held
            .as_ref()
            .map(|file| format!("/proc/self/fd/{}", file.as_raw_fd()).into())
            .or(self.file.clone());
        let probe_kind = if path.is_some() { ProbeKind::User } else { ProbeKind::Kernel };
        for (number, definition) in self.complete(path.as_deref()).into_iter().enumerate() {
            probes
                .add(probe_kind, &definition)
                .with_context(|| format!("cannot add {group}:{free}"))?;
            made.extend((number == 0).then_some((probe_kind, definition)));
        }
        Ok(())
    }
}
