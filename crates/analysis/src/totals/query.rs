//! What is totalled, and by what.

use std::str::FromStr;
use std::sync::Arc;

use crate::profile::{self, Key, MeasuredField, SampleKey};
use crate::{EventFields, IndexSet, escaped};

/// The keys that only totals have, or that mean something else to `report --sort`.
const KEYS: [(&str, Grouping); 7] = [
    ("pid", Grouping::Key(Key::Sample(SampleKey::Process))),
    ("tid", Grouping::Key(Key::Sample(SampleKey::Thread))),
    ("func", Grouping::Key(Key::Sample(SampleKey::Function))),
    ("uid", Grouping::User),
    ("stack", Grouping::Stack(StackPart::Whole)),
    ("kstack", Grouping::Stack(StackPart::Kernel)),
    ("ustack", Grouping::Stack(StackPart::User)),
];
const USUAL_KEYS: &str = "comm, pid, tid, cpu, uid, cgroup, func, stack, kstack and ustack";

/// A question.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// What tells rows apart.
    pub keys: Vec<GroupKey>,
    /// What rows have beside their counts. Each statistic is here at most once.
    pub measures: Vec<Measure>,
}

/// One of the keys after `--by`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupKey {
    /// What its column is called, not yet escaped.
    pub name: String,
    /// What it is.
    pub grouping: Grouping,
}

/// What rows are told apart by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// A key that profiles have.
    Key(Key),
    /// The real user's id, which no sample has.
    User,
    /// The functions of the call chain.
    Stack(StackPart),
}

/// Which frames of a call chain count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum StackPart {
    Whole,
    Kernel,
    User,
}

/// A statistic of a field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Measure {
    /// What is worked out.
    pub statistic: Statistic,
    /// The field as it was typed, or `period`.
    pub field: String,
}

/// What can be worked out from a field's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are those of the options")]
pub enum Statistic {
    Sum,
    Min,
    Max,
    Avg,
    Hist,
}

impl FromStr for GroupKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim();
        let grouping = match KEYS.into_iter().find(|(own, _)| own.eq_ignore_ascii_case(name)) {
            Some((_, grouping)) => grouping,
            None => Grouping::Key(Key::named(name)),
        };
        match &grouping {
            _ if name.is_empty() => Err("expected keys with commas between them, such as comm,cpu"),
            Grouping::Key(Key::AllFields) => Err("name the fields one by one"),
            Grouping::Key(Key::Sample(SampleKey::Field(_))) => {
                Ok(Self { name: name.into(), grouping })
            }
            _ => Ok(Self { name: name.to_ascii_lowercase(), grouping }),
        }
    }
}

impl From<Key> for GroupKey {
    fn from(key: Key) -> Self {
        let grouping = Grouping::Key(key.clone());
        let own = KEYS.into_iter().find(|(_, own)| *own == grouping);
        Self { name: own.map_or(key.name(), |(name, _)| name).into(), grouping }
    }
}

impl GroupKey {
    /// The field that it is, if it is one.
    pub fn field(&self) -> Option<&str> {
        match &self.grouping {
            Grouping::Key(Key::Sample(SampleKey::Field(path))) => Some(path),
            _ => None,
        }
    }
}

impl Query {
    /// Whether one of its keys is this.
    pub fn groups_by(&self, grouping: &Grouping) -> bool {
        self.keys.iter().any(|key| key.grouping == *grouping)
    }

    /// Whether one of its keys is a stack.
    pub fn has_stacks(&self) -> bool {
        self.keys.iter().any(|key| matches!(key.grouping, Grouping::Stack(_)))
    }

    /// Whether it asks for one of these statistics of a field.
    pub fn asks_for(&self, field: &str, statistics: &[Statistic]) -> bool {
        self.measures.iter().any(|it| it.field == field && statistics.contains(&it.statistic))
    }

    /// The fields that it measures, each once.
    pub fn fields(&self) -> Vec<&str> {
        Vec::from_iter(IndexSet::from_iter(self.measures.iter().map(|it| &*it.field)))
    }

    /// Fails unless each field is in one of these events, which come with their names.
    pub fn check(&self, events: &[(&str, Arc<EventFields>)]) -> Result<(), String> {
        let found = |path| events.iter().filter_map(move |(name, own)| own.find(name, path));
        let listed = |only_integers: bool| {
            let all = events.iter().flat_map(|(_, fields)| fields.types());
            let wanted = all.filter(|(name, of)| {
                !EventFields::describes_probe(name) && (of.is_whole_number() || !only_integers)
            });
            profile::list_fields(wanted.map(|(name, _)| name))
        };
        let mut names = events.iter().flat_map(|(_, fields)| fields.types());
        let advice = match names.any(|(name, _)| EventFields::describes_probe(name)) {
            true => "\nA probe has only the arguments that it names, as in -e 'vfs_write count'.",
            false => "",
        };
        if let Some(path) =
            self.keys.iter().filter_map(GroupKey::field).find(|it| found(it).count() == 0)
        {
            return Err(format!(
                "there is no key or field '{}'\nThe keys are {USUAL_KEYS}; {}.{advice}",
                escaped(path),
                listed(false)
            ));
        }
        let is_known = |path| {
            path == MeasuredField::PERIOD || found(path).any(|it| it.field_type().is_whole_number())
        };
        match self.fields().into_iter().find(|path| !is_known(path)) {
            Some(path) => Err(format!(
                "there is no integer field '{}'\nBesides a sample's period, {}.{advice}",
                escaped(path),
                listed(true)
            )),
            None => Ok(()),
        }
    }

    /// The options of the profile that answers it. Fails if no profile can.
    pub fn profile(&self) -> Result<profile::Options, &'static str> {
        if self.groups_by(&Grouping::User) {
            return Err("'uid' is in no sample, so only the kernel can total by it");
        }
        let keys = self.keys.iter().filter_map(|key| match &key.grouping {
            Grouping::Key(key) => Some(key.clone()),
            _ => None,
        });
        let keys: Vec<_> = keys.collect();
        let measured = self.fields().into_iter().map(|name| MeasuredField {
            name: name.into(),
            has_slots: self.asks_for(name, &[Statistic::Hist]),
        });
        Ok(profile::Options {
            ignores_addresses: !self.has_stacks()
                && !keys.iter().any(|key| matches!(key, Key::Frame(_))),
            keys,
            requires_keys: true,
            chains: self.has_stacks(),
            requires_chains: self.has_stacks(),
            branches: Some(
                self.keys.iter().any(|it| matches!(it.grouping, Grouping::Key(Key::Branch(_)))),
            ),
            measured: measured.collect(),
            ..profile::Options::default()
        })
    }
}
