//! What an object's programs did.

use std::io;

use anyhow::Result;
use probeline_bpf::code::Context;
use probeline_bpf::control::Statistic;
use probeline_ctypes::payload::SavedMap;
use probeline_host::private_probes;
use probeline_perf_data::attachment::ProgramSummary;
use probeline_sys::bpf::{Link, Program};
use rustix::io::Errno;

use super::cookies::CookieSource;
use super::{Attachments, RunningObject, RunningProgram};
use crate::event::EventId;

impl RunningObject {
    pub fn summaries(&self) -> Vec<ProgramSummary> {
        let summary = |(number, running): (u32, &RunningProgram)| {
            let [runs, emitted, lost] = [Statistic::Runs, Statistic::Emitted, Statistic::Lost]
                .map(|statistic| Some(self.gate.sum(number, statistic)));
            let missed = match self.gate.sum(number, Statistic::Missed) {
                0 => running.missed(),
                too_deep => Some(too_deep + running.missed().unwrap_or(0)),
            };
            ProgramSummary {
                name: running.plan.name.clone(),
                runs,
                emitted,
                lost,
                missed: missed.filter(|_| self.gaps.is_empty()),
            }
        };
        let all = (0..).zip(&self.programs).map(|it| (it.1.plan.only_notes, summary(it)));
        all.filter(|(only_notes, it)| !only_notes || it.missed > Some(0)).map(|it| it.1).collect()
    }

    /// How many samples its programs have made, if all of those are of one event.
    pub fn produced(&self) -> Option<u64> {
        let is_plain = self.every_cpu
            && self.programs.iter().all(|running| running.attached.filtered_event.is_none());
        let made = self.summaries().into_iter().map(|it| Some(it.emitted? + it.lost?));
        let by_us = self.timer.as_ref().map(|timer| Some(timer.samples_made));
        made.chain(by_us).sum::<Option<_>>().filter(|_| is_plain && self.events().len() == 1)
    }

    /// How many of an event's samples were lost without the kernel counting them.
    pub fn unsent(&self, event: EventId) -> u64 {
        self.gate.unsent(event)
    }

    /// How many of an event's payloads were too long for a sample.
    pub fn oversized(&self, event: EventId) -> u64 {
        self.gate.oversized(event)
    }

    /// Why samples were lost, other than to full rings.
    pub fn failures(&self) -> Vec<String> {
        let failure = |(number, running): (u32, &RunningProgram)| {
            let errno = self.gate.error(number)?;
            if Errno::from_raw_os_error(errno) == Errno::CANCELED {
                return Some(format!(
                    "program '{}' selected hits with a result that it threw, and those can have no sample",
                    running.plan.name
                ));
            }
            let cause = match Errno::from_raw_os_error(errno) {
                Errno::OPNOTSUPP | Errno::NOENT if self.has_late_cpu => {
                    "a CPU came online, and ran it before its event was open there".into()
                }
                Errno::OPNOTSUPP | Errno::TOOBIG => {
                    "it names another CPU's slot; use BPF_F_CURRENT_CPU".into()
                }
                Errno::NOENT => "the slot is empty, since its CPU is not connected".into(),
                Errno::INVAL => "its flags are wrong, or the map holds no bpf-output event".into(),
                Errno::BUSY => "too many programs were sending on that CPU at once".into(),
                _ => io::Error::from_raw_os_error(errno).to_string(),
            };
            Some(format!(
                "bpf_perf_event_output failed in program '{}' with error -{errno}: {cause}",
                running.plan.name
            ))
        };
        let dropped = self.dropped().filter(|&count| count > 0).map(|count| {
            format!(
                "{} could not keep track of {count} events, since its maps were full",
                self.span.argument
            )
        });
        let repairs = self.programs.iter().flat_map(|running| &running.attached.repairs);
        let unrepaired = repairs.filter_map(|repair| repair.failure());
        // The gaps of events are told with those.
        let gaps = self.gaps.iter().filter(|_| self.events().is_empty()).filter_map(|gap| {
            let (argument, circumstance) = (&self.span.argument, gap.circumstance()?);
            Some(format!("an unknown number of hits of {argument} were missed {circumstance}"))
        });
        let failures = (0..).zip(&self.programs).filter_map(failure);
        failures.chain(dropped).chain(unrepaired).chain(gaps).collect()
    }

    fn dropped(&self) -> Option<u64> {
        let (map, offset) = self.maps.plan.dropped.as_ref()?;
        self.maps.number(map, 0, *offset)
    }

    /// What the programs made that was not recorded, and the term that would record it.
    pub fn unrecorded(&self) -> Option<String> {
        let sum = |statistic| {
            (0..self.programs.len() as u32)
                .map(|number| self.gate.sum(number, statistic))
                .sum::<u64>()
        };
        let (plan, prints) = (&self.maps.plan, sum(Statistic::Prints));
        let has_events = self.programs.iter().any(|running| running.plan.hooks.selects());
        if prints > 0 && !self.has_printk_event {
            Some(format!("bpf_printk was called {prints} times; the term printk records its text"))
        } else {
            let is_mute = !has_events
                && plan.connections.is_empty()
                && plan.saved.is_empty()
                && sum(Statistic::Emitted) + prints == 0;
            is_mute.then(|| {
                format!(
                    "{} sends no events; the term save-maps records its maps",
                    self.span.argument
                )
            })
        }
    }

    pub fn saved_maps(&self) -> impl Iterator<Item = Result<SavedMap>> {
        self.maps.save()
    }
}

impl RunningProgram {
    /// How often its hook was hit, by any task, and it did not run.
    fn missed(&self) -> Option<u64> {
        let Attachments { links, hooks, copies, .. } = &self.attached;
        if self.plan.hooks.context == Context::Sample {
            return None;
        }
        let programs = copies.iter().chain([&self.program]).map(Program::skipped_runs);
        let skipped = programs.sum::<io::Result<u64>>().ok()?;
        let of_links = links.iter().map(Link::missed_hits).sum::<io::Result<Option<u64>>>().ok()?;
        match (of_links, &self.plan.hooks.context) {
            (Some(missed), _) => Some(skipped + missed),
            // Older kernels count only the calls that a kretprobe had no slot for.
            (None, Context::Tracepoint | Context::Kprobe) if !hooks.is_empty() => {
                // Those without cookies add each page fault in a program, so their count says nothing.
                let is_exact = matches!(self.cookie_source, CookieSource::Link);
                let names = hooks.iter().filter_map(|hook| hook.kretprobe.as_deref());
                private_probes::missed_hits(names).ok().filter(|&count| is_exact && count > 0)
            }
            (None, _) => Some(skipped),
        }
    }
}
