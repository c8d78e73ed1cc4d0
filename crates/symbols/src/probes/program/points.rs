//! From a probe's point to instructions.

use probeline_syntax::probe::{Point, Position};

use super::{Candidate, ElfResolver};
use crate::probes::dwarf::Instance;
use crate::probes::elf::{Symbol, Version};
use crate::probes::pattern::Pattern;
use crate::probes::{Error, names, pattern, site};

/// The most versions that a message lists.
const MAX_LISTED: usize = 12;

/// Each place that the point stands for, or why that one cannot be probed.
type Candidates<'a> = Vec<Result<Candidate<'a>, Error>>;

impl<'a> ElfResolver<'a> {
    /// Never empty.
    pub(super) fn candidates(&self, notes: &mut Vec<String>) -> Result<Candidates<'a>, Error> {
        let point = &self.probe.point;
        if let Point::Function { name, file: Some(version), position } = point
            && let Some(entries) = self.versioned(&Pattern::new(name)?, version)?
        {
            return Ok(self.within(entries, *position, notes));
        }
        let needs_source = matches!(
            point,
            Point::Line(..)
                | Point::Function { file: Some(_), .. }
                | Point::Function { position: Position::Line(_), .. }
        );
        if needs_source && self.debug.is_empty() {
            return Err(self.no_debug_information());
        }
        match point {
            Point::Static { .. } => Err(site::not_a_function(self.probe)),
            &Point::Address(address) => Ok(vec![self.at_address(address)]),
            Point::Line(file, line) => self.at_line(file, (*line).into(), None, notes),
            Point::Function { name, file, position } => {
                let entries =
                    self.entries(&Pattern::new(name)?, file.as_deref(), *position, notes)?;
                site::check_count(entries.len())?;
                Ok(self.within(entries, *position, notes))
            }
        }
    }

    /// The places at a position in each function.
    fn within(
        &self,
        entries: Candidates<'a>,
        position: Position,
        notes: &mut Vec<String>,
    ) -> Candidates<'a> {
        let within = |entry| match (entry, position) {
            (Ok(entry), Position::Line(line @ 1..)) => {
                self.below(&entry, line, notes).unwrap_or_else(|error| vec![Err(error)])
            }
            (Ok(entry), Position::Offset(offset @ 1..)) => vec![offset_from(entry, offset)],
            (entry, _) => vec![entry],
        };
        entries.into_iter().flat_map(within).collect()
    }

    /// The entries of `name@VERSION` or `name@@VERSION`. `suffix` is what follows the first `@`,
    /// and `None` means that it is no version, and so is a source file.
    fn versioned(&self, pattern: &Pattern, suffix: &str) -> Result<Option<Candidates<'a>>, Error> {
        let versions = self.elf.versions(|symbol| names::matches(pattern, symbol));
        let default = suffix.strip_prefix('@');
        let matching = versions.iter().filter(|version| match default {
            Some(wanted) => version.is_default && version.name == wanted,
            None => version.name == suffix,
        });
        let candidates: Vec<_> = matching
            .map(|&Version { symbol, .. }| {
                if symbol.is_indirect {
                    return Err(indirect(symbol.name));
                }
                let instance = self.debug.function_at(symbol.address);
                Ok(Candidate { address: symbol.address, symbol, instance })
            })
            .collect();
        if !candidates.is_empty() {
            return Ok(Some(candidates));
        }
        let may_be_source = suffix.contains('.') && !suffix.ends_with(|c: char| c.is_ascii_digit());
        if default.is_none() && (versions.is_empty() || may_be_source) {
            return Ok(None);
        }
        let known: Vec<_> = versions.iter().take(MAX_LISTED).map(Version::to_string).collect();
        let advice = if known.is_empty() {
            "No function of that name has a version there. Probe it by its name alone.".into()
        } else {
            format!("There are: {}.", known.join(", "))
        };
        let name = format!("{}@{suffix}", pattern.text);
        Err(Error::NotFound { name, file: Some(self.elf.name.into()), advice })
    }

    pub(super) fn no_debug_information(&self) -> Error {
        if let Some(path) = self.debug.missing_dwo() {
            return Error::place(
                format!("{} is missing or is from another build", path.display()),
                "Put the program's .dwo files or its .dwp beside it.",
            );
        }
        Error::place(
            format!("{} has no debug information for '{}'", self.elf.name, self.probe.point),
            "Install its debug package or rebuild it with -g, or probe a function by its name alone.",
        )
    }

    /// `address` is as the file was linked, or else an offset in it.
    fn at_address(&self, address: u64) -> Result<Candidate<'a>, Error> {
        let linked = if self.elf.code(address).is_some() {
            Some(address)
        } else {
            self.elf.address_of(address)
        };
        let candidate = linked.and_then(|address| {
            // A stripped file still has the bounds of its functions in its unwind table.
            let symbol = self.elf.function_at(address).or_else(|| {
                let range = self.debug.fde_range(address)?;
                let (address, size) = (range.start, range.end - range.start);
                Some(Symbol { name: "(unnamed)", address, size, is_indirect: false })
            })?;
            Some(Candidate { address, symbol, instance: self.debug.function_at(address) })
        });
        candidate.ok_or_else(|| {
            Error::place(
                format!("no function of {} is at {address:#x}", self.elf.name),
                "Take the address from objdump -d.",
            )
        })
    }

    fn entries(
        &self,
        pattern: &Pattern,
        file: Option<&str>,
        position: Position,
        notes: &mut Vec<String>,
    ) -> Result<Candidates<'a>, Error> {
        let name = pattern.text;
        let is_in_file = |instance: Option<&Instance>| {
            file.is_none_or(|file| instance.is_some_and(|found| self.debug.is_from(found, file)))
        };
        let mut symbols: Vec<_> = self
            .elf
            .functions
            .iter()
            .filter(|symbol| names::matches(pattern, symbol.name))
            .collect();
        symbols.dedup_by_key(|symbol| symbol.address);
        if file.is_none() {
            site::check_count(symbols.len())?;
        }
        let mut candidates = Vec::new();
        for &symbol in symbols {
            let instance = self.debug.function_at(symbol.address);
            match symbol.is_indirect {
                _ if !is_in_file(instance) => {}
                true if pattern.is_wild() => candidates.push(Err(indirect(symbol.name))),
                true => return Err(indirect(symbol.name)),
                false => {
                    candidates.push(Ok(Candidate { address: symbol.address, symbol, instance }))
                }
            }
        }
        if candidates.len() > 1 && !pattern.is_wild() {
            notes.push(format!(
                "{} functions or versions are named {name}; probing them all",
                candidates.len()
            ));
        }

        let is_wanted = |name: &str| names::matches(pattern, name);
        let mut copies =
            if self.probe.inlines { self.debug.inlined_copies(&is_wanted) } else { Vec::new() };
        copies.retain(|copy| is_in_file(Some(copy)));
        let copies: Vec<_> =
            copies.into_iter().filter_map(|copy| self.candidate(copy.entry, copy)).collect();
        let obstacle = match position {
            _ if self.probe.is_return => "%return",
            Position::Offset(1..) => "an offset",
            _ => "",
        };
        match (copies.len(), candidates.is_empty()) {
            (0, true) => return Err(self.not_found(name, file)),
            (0, false) => {}
            _ if obstacle.is_empty() => candidates.extend(copies.into_iter().map(Ok)),
            (_, true) => {
                let cause =
                    format!("{name} is always inlined, and {obstacle} requires a real function");
                return Err(Error::place(cause, "Probe one of its lines, or its caller."));
            }
            (count, false) => notes.push(format!(
                "{obstacle} cannot cover the calls of {name} that were inlined ({count})"
            )),
        }
        Ok(candidates)
    }

    /// Returns `None` for code that the linker dropped.
    fn candidate(&self, address: u64, instance: &'a Instance) -> Option<Candidate<'a>> {
        Some(Candidate {
            address,
            symbol: self.elf.function_at(address)?,
            instance: Some(instance),
        })
    }

    fn below(
        &self,
        entry: &Candidate<'a>,
        lines: u32,
        notes: &mut Vec<String>,
    ) -> Result<Candidates<'a>, Error> {
        let declared = entry.instance.and_then(|instance| self.debug.declaration(instance));
        let (file, line) = declared.ok_or_else(|| self.no_debug_information())?;
        self.at_line(
            &file.to_string_lossy(),
            line.saturating_add(lines.into()),
            entry.instance,
            notes,
        )
    }

    fn at_line(
        &self,
        file: &str,
        line: u64,
        within: Option<&'a Instance>,
        notes: &mut Vec<String>,
    ) -> Result<Candidates<'a>, Error> {
        let found = self.debug.line(file, line, within);
        let starts = found
            .starts
            .iter()
            .filter(|(_, instance)| self.probe.inlines || !instance.is_inlined());
        let candidates: Vec<_> = starts
            .filter_map(|&(address, instance)| self.candidate(address, instance))
            .map(Ok)
            .collect();
        if candidates.is_empty() {
            let near: Vec<_> =
                found.nearest.iter().flatten().map(|line| line.to_string()).collect();
            let advice = match &near[..] {
                _ if !found.starts.is_empty() => {
                    "It has only inlined code: leave out inlines=no.".into()
                }
                [] => "Check the file's name, and that it was compiled with -g.".into(),
                near => format!("The nearest lines with code: {}.", near.join(", ")),
            };
            let function =
                within.map(|within| format!(" in {}", self.debug.name(within))).unwrap_or_default();
            return Err(Error::place(format!("{file}:{line} has no code{function}"), advice));
        }
        if found.is_scattered {
            notes.push(format!("the compiler split or repeated {file}:{line}; probing its first part in each function"));
        }
        Ok(candidates)
    }

    fn not_found(&self, name: &str, file: Option<&str>) -> Error {
        let entries = self.elf.functions.iter().filter(|symbol| pattern::is_entry(symbol.name));
        let known =
            entries.map(|symbol| names::readable(symbol.name)).filter(|known| known != name);
        let advice = probeline_syntax::suggestion(name, known).unwrap_or_else(|| {
            if self.debug.is_empty() {
                "It may be in a library, inlined or stripped: install the debug package, or rebuild with -g."
            } else {
                "It may be in a library, or have been optimised away."
            }
            .into()
        });
        let name = file.map_or(name.into(), |file| format!("{name}@{file}"));
        Error::NotFound { name, file: Some(self.elf.name.into()), advice }
    }
}

fn offset_from(entry: Candidate, offset: u64) -> Result<Candidate, Error> {
    let Symbol { name, size, address, .. } = entry.symbol;
    match address.checked_add(offset).filter(|_| offset < size) {
        Some(address) => Ok(Candidate { address, ..entry }),
        None => Err(site::outside(name, offset, size)),
    }
}

fn indirect(name: &str) -> Error {
    Error::place(
        format!("{name} is an indirect function (IFUNC): its code only chooses an implementation"),
        format!("Probe the implementations, which the debug package names, such as __{name}_*."),
    )
}
