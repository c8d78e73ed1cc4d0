//! Filters records in user space, between the rings and the recording.

use probeline_perf_data::attr::Attr;
use probeline_perf_data::{
    Corruption, Event, Events, Origin, Record, Records, Sample, SideBand, kind,
};

use crate::filter::names::Names;
use crate::filter::sample::Word;
use crate::filter::{Expression, fields, payload, sample};

/// The filter of one event.
#[derive(Clone, Debug)]
pub enum Rule {
    /// On the terms of its samples.
    Terms(Expression<sample::Test>),
    /// On the fields of its payloads.
    Fields(Expression<fields::Test>),
    /// On the terms of its samples, and the fields of what a program has sent.
    Payload(Expression<payload::Test>),
}

impl Rule {
    /// Its tests of a sample's terms.
    pub fn terms(&self) -> Vec<&sample::Test> {
        match self {
            Self::Terms(filter) => filter.tests(),
            Self::Fields(_) => Vec::new(),
            Self::Payload(filter) => (filter.tests().into_iter())
                .filter_map(|it| if let payload::Test::Term(test) = it { Some(test) } else { None })
                .collect(),
        }
    }

    /// The first term or comparison that only the kernel can evaluate.
    pub fn needs_kernel(&self) -> Option<&str> {
        match self {
            Self::Fields(filter) => {
                filter.tests().into_iter().find(|test| test.needs_kernel()).map(|t| t.text.trim())
            }
            _ => self.terms().into_iter().find(|test| test.needs_kernel()).map(|t| t.term.name),
        }
    }

    /// Whether it tests the name of the running thread.
    pub fn needs_names(&self) -> bool {
        match self {
            Self::Fields(filter) => filter.tests().iter().any(|test| test.needs_name()),
            _ => self.terms().iter().any(|test| test.term.word == Word::NameStart),
        }
    }

    /// Tests a sample of the thread with this name. It must not [need the kernel](Self::needs_kernel).
    pub fn keeps(&self, sample: &Sample, name: &[u8]) -> bool {
        match self {
            Self::Terms(filter) => filter.holds(&|test| test.passes(sample, name)),
            Self::Fields(filter) => filter.holds(&|test| test.passes(sample, name)),
            Self::Payload(filter) => filter.holds(&|test| test.passes(sample, name)),
        }
    }
}

/// How many samples a filter has kept and dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Verdicts {
    pub kept: u64,
    pub dropped: u64,
}

/// Applies each event's rule to its samples, and lets every other record through.
#[derive(Default)]
pub struct UserSpaceFilter {
    events: Events,
    rules: Vec<Option<(Rule, Verdicts)>>,
    /// Kept only if a rule needs them.
    names: Option<Names>,
}

impl UserSpaceFilter {
    /// Adds the recording's next event, with the ids of its descriptors.
    pub fn add_event(&mut self, attr: Attr, ids: Vec<u64>, rule: Option<Rule>) {
        if rule.as_ref().is_some_and(Rule::needs_names) {
            self.names.get_or_insert_default();
        }
        self.events.push(Event { attr, name: None, ids });
        self.rules.push(rule.map(|rule| (rule, Verdicts::default())));
    }

    /// Whether it would let everything through.
    pub fn is_idle(&self) -> bool {
        self.rules.iter().all(Option::is_none)
    }

    /// Whether a rule tests the names of threads, so that [`Self::learn_names`] must be called.
    pub fn needs_names(&self) -> bool {
        self.names.is_some()
    }

    /// Reads the names of threads from whole `records`. Before a sample is filtered, every older
    /// record must have been passed here, in any order and any number of times.
    pub fn learn_names(&mut self, records: &[u8]) -> Result<(), Corruption> {
        let Some(names) = &mut self.names else { return Ok(()) };
        for record in Records::new(records) {
            let record = record?;
            if [kind::COMM, kind::FORK, kind::EXIT].contains(&record.kind) {
                let attr = &self.events[self.events.index_of(record)?].attr;
                names.note(Origin::from_trailer(record, attr)?.time, SideBand::parse(record)?);
            }
        }
        Ok(())
    }

    /// Removes from whole `records` the samples that their rules drop.
    pub fn apply(&mut self, records: &mut Vec<u8>) -> Result<(), Corruption> {
        if let Some(names) = &mut self.names {
            names.settle();
        }
        let (mut read, mut written, mut newest) = (0, 0, 0);
        while let Some(record) = Record::first(&records[read..])? {
            let size = record.size();
            if record.kind != kind::SAMPLE || self.keeps(record, &mut newest)? {
                records.copy_within(read..read + size, written);
                written += size;
            }
            read += size;
        }
        records.drain(written..read);
        if let Some(names) = &mut self.names {
            names.forget_old(newest);
        }
        Ok(())
    }

    fn keeps(&mut self, record: Record, newest: &mut u64) -> Result<bool, Corruption> {
        // A sample of an unknown event is kept. Readers will report it, and it must not end the
        // recording.
        let Ok(event) = self.events.index_of(record) else { return Ok(true) };
        let Some((rule, verdicts)) = &mut self.rules[event] else { return Ok(true) };
        let sample = Sample::parse(record, &self.events[event].attr)?;
        let Origin { tid, time, .. } = sample.origin;
        *newest = time.max(*newest);
        let name = self.names.as_ref().map(|names| names.at(tid, time)).unwrap_or_default();
        let keeps = rule.keeps(&sample, &name);
        if keeps {
            verdicts.kept += 1;
        } else {
            verdicts.dropped += 1;
        }
        Ok(keeps)
    }

    /// What an event's rule has done so far, if it has one.
    pub fn verdicts(&self, event: usize) -> Option<Verdicts> {
        self.rules.get(event)?.as_ref().map(|(_, verdicts)| *verdicts)
    }
}
