//! Arranges the events of one `-e` into groups that the kernel can schedule.

use probeline_host::diagnostics::warn;
use probeline_perf_data::attr::Attr;
use probeline_syntax::event::{self as syntax, Item};

use crate::event::pmus::{self, Pmus};
use crate::event::{EventError, ResolvedEvent, Span};

/// The leader that Intel's topdown metrics require: its name in sysfs, and its config.
const SLOTS: (&str, u64) = ("slots", 0x400);
/// The configs of those metrics, which differ in three bits of their umask.
const FIRST_METRIC: u64 = 0x8000;
const METRIC_BITS: u64 = 0x700;

/// Events that are scheduled together, or one by itself.
pub struct Group {
    pub name: Option<String>,
    /// False for an event by itself, even if that is a pattern which matches many.
    pub is_scheduled_together: bool,
    pub members: Vec<Member>,
}

pub struct Member {
    pub typed: syntax::Event,
    /// The number of events that were typed before it.
    pub place: usize,
    /// What it is on one PMU. Other events are resolved later, once their ids are known.
    pub found: Option<ResolvedEvent>,
    /// Whether it has copies on other PMUs.
    pub has_copies: bool,
}

impl Member {
    fn counters(&self) -> Option<&str> {
        self.found.as_ref()?.counters.as_deref()
    }

    /// Its config, if it is an event of a PMU that has `slots`.
    fn topdown_config(&self) -> Option<u64> {
        let ResolvedEvent { attr, pmu, .. } = self.found.as_ref()?;
        let has_slots = pmu.as_ref().is_some_and(|pmu| {
            pmu.number == attr.pmu && pmu.is_of_cores() && pmu.definition(SLOTS.0).is_some()
        });
        (has_slots && attr.config1 == 0).then_some(attr.config)
    }

    fn is_slots(&self) -> bool {
        self.topdown_config() == Some(SLOTS.1)
    }

    fn is_metric(&self) -> bool {
        self.topdown_config().is_some_and(|config| config & !METRIC_BITS == FIRST_METRIC)
    }

    /// The `slots` event for this metric, with the same modifiers.
    fn slots(&self) -> Option<Self> {
        let ResolvedEvent { attr, pmu, cpus, counters, .. } = self.found.as_ref()?;
        let (pmu, cpus) = (pmu.clone()?, cpus.clone());
        let text = format!("{}:{}", SLOTS.0, self.typed.modifiers.as_str());
        let text = text.trim_end_matches(':');
        let name = if cpus.is_some() { pmus::qualified(&pmu, text) } else { text.into() };
        let found = ResolvedEvent::new(name, Attr::new(attr.pmu, SLOTS.1));
        let mut typed = self.typed.clone();
        typed.terms.retain(|term| term.key.ends_with("inherit"));
        let found = ResolvedEvent { pmu: Some(pmu), cpus, counters: counters.clone(), ..found };
        Some(Self { typed, place: self.place, found: Some(found), has_copies: false })
    }
}

/// `place` counts the events that are typed.
pub fn arrange(
    span: &Span,
    items: Vec<Item>,
    pmus: &Pmus,
    place: &mut usize,
) -> Result<Vec<Group>, EventError> {
    let mut groups = Vec::new();
    for item in items {
        let mut members = Vec::new();
        for typed in item.events() {
            let found = pmus.find(&span.at(typed.span.start), typed)?;
            let copies = found.map_or(vec![None], |found| found.into_iter().map(Some).collect());
            let has_copies = copies.len() > 1;
            let member = |found| Member { typed: typed.clone(), place: *place, found, has_copies };
            members.extend(copies.into_iter().map(member));
            *place += 1;
        }
        match item {
            Item::Single(_) => groups.extend(members.into_iter().map(|member| Group {
                name: None,
                is_scheduled_together: false,
                members: vec![member],
            })),
            Item::Group { name, members: typed } => {
                let parts = divide(members);
                if parts.len() > 1 && parts.iter().any(|part| part.len() != typed.len()) {
                    warn(format_args!(
                        "a group cannot span PMUs, so one in '{}' is divided among them",
                        span.argument
                    ));
                }
                let group =
                    |members| Group { name: name.clone(), is_scheduled_together: true, members };
                groups.extend(parts.into_iter().map(group));
            }
        }
    }
    let mut members = groups.iter().flat_map(|group| &group.members);
    if let Some(metric) = members.find(|member| member.is_metric()) {
        if !pmus.counts_only {
            let message = "a topdown metric can only be counted\nUse probeline stat.";
            return Err(span.at(metric.typed.span.start).error(message));
        }
        lead_with_slots(&mut groups);
    }
    Ok(groups)
}

/// Makes a group for each PMU. The members that need no counter then get their own, since in the
/// group of one kind of core they would miss what happens on the others.
fn divide(members: Vec<Member>) -> Vec<Vec<Member>> {
    let mut needed = members.iter().filter_map(Member::counters);
    if needed.next().is_none_or(|first| needed.all(|other| other == first)) {
        return vec![members];
    }
    let mut parts: Vec<Vec<Member>> = Vec::new();
    for member in members {
        match parts.iter_mut().find(|part| part[0].counters() == member.counters()) {
            Some(part) => part.push(member),
            None => parts.push(vec![member]),
        }
    }
    parts
}

/// The kernel counts a topdown metric only in a group that `slots` leads. Metrics that have no
/// such event in their group join the first that there is, or else one that is added.
fn lead_with_slots(groups: &mut Vec<Group>) {
    let has = |group: &Group, test: fn(&Member) -> bool| group.members.iter().any(test);
    let first = |test| groups.iter().position(|group| has(group, test));
    let Some(home) = first(Member::is_slots).or_else(|| first(Member::is_metric)) else { return };
    if !has(&groups[home], Member::is_slots) {
        let members = &mut groups[home].members;
        members.extend(members.iter().find(|member| member.is_metric()).and_then(Member::slots));
    }
    let mut strays = Vec::new();
    for group in groups.iter_mut().filter(|group| !has(group, Member::is_slots)) {
        strays.extend(group.members.extract_if(.., |member| member.is_metric()));
    }
    groups[home].members.extend(strays);
    groups.retain(|group| !group.members.is_empty());
    for group in groups.iter_mut().filter(|group| has(group, Member::is_metric)) {
        group.is_scheduled_together = true;
        group.members.sort_by_key(|member| !member.is_slots());
    }
}
