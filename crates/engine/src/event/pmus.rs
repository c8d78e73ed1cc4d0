//! Finds the events of PMUs. One that is typed becomes several on a machine with several kinds of
//! core, or with several PMUs of a kind.

use std::cell::OnceCell;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use probeline_host::cpus;
use probeline_host::diagnostics::warn;
use probeline_host::pmu::{self as sysfs, Pmu, set_config};
use probeline_perf_data::attr::{Attr, Flags, pmu};
use probeline_syntax::event::terms::Settings;
use probeline_syntax::event::{self as syntax, EventSource, Item, Term, names};
use probeline_syntax::{probe, suggestion};
use probeline_sys::perf_event::PerfEvent;
use rustix::io::Errno;

use super::{EventError, ResolvedEvent, Span, lookup, times, with_advice};

/// The upper half of a generic event's config can hold the number of the PMU that it is for.
const PMU_SHIFT: u32 = 32;
/// What the cores' counters are called where it need not be told which kind of core has them.
const ANY_CORE: &str = "cpu";

/// Opens an event on a CPU, and closes it again.
pub type Trial = fn(&Attr, u32) -> io::Result<()>;

/// The machine's PMUs, and what a run wants of them.
pub struct Pmus {
    pub devices: PathBuf,
    pub all: OnceCell<Vec<Pmu>>,
    pub try_open: Trial,
    pub offline: Vec<u32>,
    /// The CPUs of the target, if it does not have all.
    pub chosen: Option<Vec<u32>>,
    pub counts_only: bool,
    /// Whether the target is some tasks, and not whole CPUs.
    pub follows_tasks: bool,
    /// Whether the run has a user's program, which can refer to an event only if that is a single one.
    pub has_programs: bool,
}

impl Pmus {
    /// For recording whole CPUs. Unless it `may_open` events, it takes every kind of core to have
    /// every generic event.
    pub fn of_this_machine(may_open: bool) -> Self {
        let open: Trial = |attr, cpu| PerfEvent::open(attr, Some(0), cpu, None).map(drop);
        Self {
            devices: sysfs::DEVICES.into(),
            all: OnceCell::new(),
            try_open: if may_open { open } else { |_, _| Ok(()) },
            offline: cpus::offline().unwrap_or_default(),
            chosen: None,
            counts_only: false,
            follows_tasks: false,
            has_programs: false,
        }
    }

    /// The events that `typed` stands for, or `None` if it is no event of a PMU.
    pub fn find(
        &self,
        span: &Span,
        typed: &syntax::Event,
    ) -> Result<Option<Vec<ResolvedEvent>>, EventError> {
        let text = &span.argument[typed.span.clone()];
        let terms = || Settings::take(&typed.terms).map(|it| it.1).map_err(|it| span.syntax(it));
        match &typed.source {
            &EventSource::Known {
                pmu: number @ (pmu::HARDWARE | pmu::HW_CACHE | pmu::RAW),
                config,
            } => {
                let mut attr = Attr::new(number, config);
                lookup::apply(span, &terms()?, &[], |term| {
                    set_config(&mut attr, &term.key, term.value.as_deref())
                })?;
                Ok(Some(self.on_cores(text, attr)))
            }
            EventSource::Named(name)
                if times::config(name).is_none()
                    && probeline_bpf::builtins::find(name).is_none()
                    && (!self.meant_by(name).0.is_empty()
                        || !lookup::is_function(name)
                        || (probe::is_pattern(name) && !terms()?.is_empty())) =>
            {
                self.named(span, name, text, &terms()?).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn all(&self) -> &[Pmu] {
        self.all.get_or_init(|| Pmu::all_in(&self.devices))
    }

    /// The PMU of each kind of core that has a CPU online, with that CPU. None if there is only one kind.
    fn kinds_of_core(&self) -> Vec<(&Pmu, u32)> {
        let cores = self.all().iter().filter(|pmu| pmu.is_of_cores());
        let online = |pmu: &Pmu| pmu.cpus()?.into_iter().find(|cpu| !self.offline.contains(cpu));
        let kinds: Vec<_> = cores.filter_map(|pmu| Some((pmu, online(pmu)?))).collect();
        if kinds.len() > 1 { kinds } else { Vec::new() }
    }

    fn is_in_target(&self, pmu: &Pmu) -> bool {
        let is_chosen = |cpu| self.chosen.as_ref().is_none_or(|chosen| chosen.contains(&cpu));
        !pmu.is_of_cores() || pmu.cpus().is_none_or(|cpus| cpus.into_iter().any(is_chosen))
    }

    fn try_open(&self, attr: Attr, cpu: u32) -> Option<Errno> {
        let flags =
            Flags::DISABLED | Flags::EXCLUDE_KERNEL | Flags::EXCLUDE_HV | Flags::EXCLUDE_GUEST;
        Errno::from_io_error(&(self.try_open)(&Attr { flags, ..attr }, cpu).err()?)
    }

    fn lacks(&self, attr: Attr, cpu: u32) -> bool {
        matches!(self.try_open(attr, cpu), Some(Errno::NOENT | Errno::INVAL))
    }

    /// Gives a generic event to one kind of core. `None` if the kernel cannot do that.
    fn bind(&self, generic: Attr, pmu: &Pmu) -> Option<Attr> {
        let Some(&(first, cpu)) = self.kinds_of_core().first() else { return Some(generic) };
        let bound = |attr: Attr, pmu: &Pmu| Attr {
            config: attr.config | u64::from(pmu.number) << PMU_SHIFT,
            ..attr
        };
        let cycles = Attr::new(pmu::HARDWARE, 0);
        if !self.lacks(bound(cycles, first), cpu) || self.lacks(cycles, cpu) {
            return Some(bound(generic, pmu));
        }
        // Such a kernel goes by the CPU that an event is opened on, and a task's counter has none.
        (!self.counts_tasks()).then_some(generic)
    }

    fn counts_tasks(&self) -> bool {
        self.counts_only && self.follows_tasks
    }

    fn event(&self, name: String, attr: Attr, pmu: &Pmu) -> ResolvedEvent {
        let (mut cpus, kinds) = (pmu.cpus(), self.kinds_of_core());
        if let Some(cpus) = cpus.as_mut().filter(|_| pmu.is_of_cores()) {
            // x86 tells the kind of a CPU only while it is online.
            let known: Vec<_> = self
                .all()
                .iter()
                .filter(|it| it.is_of_cores())
                .flat_map(Pmu::cpus)
                .flatten()
                .collect();
            cpus.extend(self.offline.iter().filter(|cpu| !known.contains(cpu)));
        }
        let counters = match pmu.is_of_cores() {
            true if kinds.is_empty() => Some(ANY_CORE.into()),
            is_of_cores => (is_of_cores || pmu.is_uncore()).then(|| pmu.name.clone()),
        };
        ResolvedEvent { cpus, counters, pmu: Some(pmu.clone()), ..ResolvedEvent::new(name, attr) }
    }

    /// A hardware, cache or raw event that names no PMU.
    fn on_cores(&self, text: &str, attr: Attr) -> Vec<ResolvedEvent> {
        let kinds = self.kinds_of_core();
        let whole = || {
            if !kinds.is_empty() && self.counts_tasks() {
                warn(format_args!(
                    "this kernel counts {text} on only one kind of core; name each PMU's own event, as 'probeline list pmu' shows them"
                ));
            }
            vec![ResolvedEvent {
                counters: Some(ANY_CORE.into()),
                ..ResolvedEvent::new(text.into(), attr)
            }]
        };
        if attr.pmu == pmu::RAW {
            // It is for the PMU that has its type as a number. On arm64 none has.
            let Some((pmu, _)) = kinds.iter().find(|(pmu, _)| pmu.number == pmu::RAW) else {
                return whole();
            };
            warn(format_args!(
                "{text} covers only the cores of {}; for another kind, name its PMU, as in PMU/r{:x}/",
                pmu.name, attr.config
            ));
            return vec![self.event(text.into(), attr, pmu)];
        } else if let number @ 1.. = (attr.config >> PMU_SHIFT) as u32 {
            let bound = kinds.iter().find(|(pmu, _)| pmu.number == number);
            return bound.map_or_else(whole, |(pmu, _)| vec![self.event(text.into(), attr, pmu)]);
        }
        let (mut having, mut lacking) = (Vec::new(), Vec::new());
        for &(pmu, cpu) in kinds.iter().filter(|(pmu, _)| self.is_in_target(pmu)) {
            let Some(attr) = self.bind(attr, pmu) else { return whole() };
            // A counter that is not supported still gets its line.
            if self.counts_only || !self.lacks(attr, cpu) {
                having.push(self.event(qualified(pmu, text), attr, pmu));
            } else {
                lacking.push(&*pmu.name);
            }
        }
        let is_everywhere = || kinds.iter().all(|&(_, cpu)| !self.lacks(attr, cpu));
        if having.is_empty() || (self.has_programs && !self.counts_tasks() && is_everywhere()) {
            return whole();
        } else if !lacking.is_empty() {
            let lacking = lacking.join(" and ");
            warn(format_args!(
                "the cores of {lacking} do not have {text}, so it is not recorded on them"
            ));
        }
        having
    }

    /// The PMUs that `name` stands for, and true. Or else those that have an event of that name.
    fn meant_by(&self, name: &str) -> (Vec<&Pmu>, bool) {
        let all =
            |test: &dyn Fn(&Pmu) -> bool| Vec::from_iter(self.all().iter().filter(|it| test(it)));
        let exact = all(&|pmu| pmu.name == name);
        if !exact.is_empty() {
            return (exact, true);
        }
        let having = all(&|pmu| pmu.events().iter().any(|event| event == name));
        if having.is_empty() { (all(&|pmu| pmu.answers_to(name)), true) } else { (having, false) }
    }

    fn named(
        &self,
        span: &Span,
        name: &str,
        text: &str,
        terms: &[&Term],
    ) -> Result<Vec<ResolvedEvent>, EventError> {
        let (mut pmus, names_pmu) = self.meant_by(name);
        let is_alone = pmus.len() == 1;
        if pmus.iter().any(|pmu| self.is_in_target(pmu)) {
            pmus.retain(|pmu| self.is_in_target(pmu));
        }
        let own = Term { offset: span.offset, key: name.into(), value: None };
        let terms: Vec<_> =
            (!names_pmu).then_some(&own).into_iter().chain(terms.iter().copied()).collect();
        let (mut found, mut error) = (Vec::new(), None);
        for pmu in pmus {
            let own_name = match (is_alone, names_pmu) {
                (true, _) => text.into(),
                (false, true) => text.replacen(name, &pmu.name, 1),
                (false, false) => qualified(pmu, text),
            };
            match self.on_pmu(span, pmu, own_name, &terms) {
                Ok(event) => found.push(event),
                Err(own) if pmu.is_of_cores() && !is_alone => {
                    warn(format_args!("{text} leaves out the cores of {}", pmu.name));
                    error = error.or(Some(own));
                }
                // A pattern can match PMUs of several kinds, of which only some have the event.
                Err(own) => error = error.or(Some(own)),
            }
        }
        let Some(unit) = found.first().map(|first| first.unit.clone()) else {
            return Err(error.unwrap_or_else(|| self.unknown(span, name)));
        };
        let is_part = |it: &ResolvedEvent| it.unit == unit && !it.pmu.iter().any(Pmu::is_of_cores);
        if !is_alone && found.iter().all(is_part) {
            found.iter_mut().for_each(|event| event.sum_name = Some(text.into()));
        }
        Ok(found)
    }

    fn on_pmu(
        &self,
        span: &Span,
        pmu: &Pmu,
        name: String,
        terms: &[&Term],
    ) -> Result<ResolvedEvent, EventError> {
        if pmu.number == pmu::TRACEPOINT {
            return Err(span.error("name a tracepoint as category:name"));
        }
        let (mut attr, mut unit) = (Attr::new(pmu.number, 0), None);
        lookup::apply(span, terms, &pmu.terms(), |Term { key, value, .. }| {
            unit = pmu.unit(key).or(unit.take());
            if pmu.apply(&mut attr, key, value.as_deref())? {
                return Ok(true);
            }
            match names::lookup(key).filter(|_| value.is_none() && pmu.is_of_cores()) {
                Some((pmu::RAW, config)) => attr.config |= config,
                Some((number @ (pmu::HARDWARE | pmu::HW_CACHE), config)) => {
                    attr = self.generic_on(pmu, Attr::new(number, config), terms.len())?;
                }
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        Ok(ResolvedEvent { unit, ..self.event(name, attr, pmu) })
    }

    fn generic_on(&self, pmu: &Pmu, generic: Attr, terms: usize) -> Result<Attr> {
        ensure!(
            terms == 1,
            "{} has no name for this event, so its fields cannot be set with it",
            pmu.name
        );
        self.bind(generic, pmu).context(
            "this kernel cannot count a task's generic event on one kind of core\n\
             Name the PMU's own event, as 'probeline list pmu' shows it.",
        )
    }

    fn unknown(&self, span: &Span, name: &str) -> EventError {
        let known =
            self.all().iter().flat_map(|pmu| pmu.events().into_iter().chain([pmu.name.clone()]));
        let programs = probeline_bpf::builtins::ALL.iter().map(|builtin| builtin.name);
        let advice = suggestion(name, known.chain(names::all().chain(programs).map(str::to_owned)));
        let advice =
            advice.or_else(|| Some("'probeline list' shows this machine's events.".into()));
        span.error(with_advice(format_args!("unknown event or PMU '{name}'"), advice))
    }

    /// Whether these lists have events of uncore PMUs, and none that could follow a task.
    pub fn are_all_uncore(&self, arguments: &[String]) -> bool {
        let mut has_uncore = false;
        for argument in arguments {
            let Ok(items) = syntax::parse(argument, |_| false) else { return false };
            for typed in items.iter().flat_map(Item::events) {
                let EventSource::Named(name) = &typed.source else { return false };
                if name != times::NAMES[0] {
                    let pmus = self.meant_by(name).0;
                    has_uncore = !pmus.is_empty() && pmus.into_iter().all(Pmu::is_uncore);
                    if !has_uncore {
                        return false;
                    }
                }
            }
        }
        has_uncore
    }
}

/// Whether these lists of events can be counted only for whole CPUs.
pub fn require_whole_cpus(arguments: &[String]) -> bool {
    Pmus::of_this_machine(false).are_all_uncore(arguments)
}

/// Spells an event such as `cycles/period=9/u` or `cycles:u` as that of one PMU.
pub fn qualified(pmu: &Pmu, text: &str) -> String {
    let (name, rest) = text.split_at(text.find([':', '/']).unwrap_or(text.len()));
    match rest.strip_prefix('/') {
        Some(terms) if !terms.starts_with('/') => format!("{}/{name},{terms}", pmu.name),
        _ => format!("{}/{name}/{}", pmu.name, rest.trim_start_matches([':', '/'])),
    }
}
