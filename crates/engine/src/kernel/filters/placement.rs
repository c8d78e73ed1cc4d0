//! Puts as much of each rule into the kernel as this user and this kernel allow.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::os::fd::RawFd;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail};
use probeline_bpf::code::filter::{self, KernelFacts};
use probeline_syntax::filter::sample::{Test, Word};
use probeline_syntax::filter::steps::Step;
use probeline_syntax::filter::{Expression, Rule, Verdicts, fields, steps};
use probeline_sys::bpf::{Link, Program};
use rustix::io::Errno;

use super::compiled::{self, Counts};
use super::pinned::{Pinned, PinnedSlot};
use crate::event::{Event, Writer};
use crate::kernel::perf_events::Descriptor;
use crate::target::Target;

/// The part of a rule that runs in the kernel, for as long as this lives.
pub enum InKernel {
    /// The kernel's own filter on a tracepoint, which counts nothing.
    Fields(String),
    Compiled {
        program: Program,
        counts: Counts,
        _links: Vec<Link>,
    },
    Pinned {
        pinned: Rc<Pinned>,
        slot: PinnedSlot,
        _links: Vec<Link>,
    },
}

impl InKernel {
    /// Filters a descriptor that was opened late, for as long as the returned links live.
    pub fn attach_again(&self, descriptor: &Descriptor) -> Result<Vec<Link>> {
        let new = std::slice::from_ref(descriptor);
        match self {
            Self::Fields(text) => set_field_filter(text, new).map(|()| Vec::new()),
            Self::Compiled { program, .. } => attach(program, 0, new),
            Self::Pinned { pinned, slot, .. } => attach(&pinned.filter, slot.cookie, new),
        }
    }

    pub fn verdicts(&self) -> Result<Option<Verdicts>> {
        match self {
            Self::Fields(_) => Ok(None),
            Self::Compiled { counts, .. } => Ok(Some(counts.verdicts())),
            Self::Pinned { pinned, slot, .. } => pinned.verdicts(*slot).map(Some),
        }
    }
}

/// A rule's part in the kernel, and what is left for user space.
pub type Placement = (Option<InKernel>, Option<Rule>);

pub struct FilterPlacer<'a> {
    kernel: &'a KernelFacts<'a>,
    target: &'a Target,
    may_load_bpf: bool,
    pinned: Option<Rc<Pinned>>,
    /// The program array that a compiled filter is to call for each sample that it keeps.
    pub next: Option<RawFd>,
    /// What the user should know, each thing once however many events it concerns.
    pub notes: BTreeSet<String>,
}

impl<'a> FilterPlacer<'a> {
    pub fn new(kernel: &'a KernelFacts, target: &'a Target, may_load_bpf: bool) -> Self {
        Self { kernel, target, may_load_bpf, pinned: None, next: None, notes: BTreeSet::new() }
    }

    /// The event must still be disabled.
    pub fn place(&mut self, rule: Rule, event: &Event, all: &[Descriptor]) -> Result<Placement> {
        match rule {
            // The kernel applies no filter to what a program writes.
            _ if event.writer != Writer::Kernel => Ok((None, Some(rule))),
            Rule::Fields(filter) => {
                let is_for_user_space = |clause: &Expression<fields::Test>| {
                    clause.tests().iter().any(|test| test.needs_user_space())
                };
                let (rest, in_kernel): (Vec<_>, Vec<_>) =
                    filter.into_clauses().into_iter().partition(is_for_user_space);
                let rest = (!rest.is_empty()).then(|| Rule::Fields(Expression::all(rest)));
                if let Some(test) = rest.as_ref().and_then(Rule::needs_kernel) {
                    bail!(
                        "only the kernel can judge '{test}', and in a pid namespace it cannot judge common_pid, so || cannot join them\nJoin them with a comma or &&."
                    );
                }
                if in_kernel.is_empty() {
                    return Ok((None, rest));
                }
                let text = fields::kernel_text(&Expression::all(in_kernel));
                set_field_filter(&text, all)?;
                Ok((Some(InKernel::Fields(text)), rest))
            }
            Rule::Payload(_) => Ok((None, Some(rule))),
            Rule::Terms(filter) => self.place_terms(filter, all),
        }
    }

    fn place_terms(&mut self, filter: Expression<Test>, all: &[Descriptor]) -> Result<Placement> {
        let attempt = if self.may_load_bpf {
            // In a user namespace the capabilities count for nothing.
            self.try_form(&filter, all, true)
                .or_else(|error| self.try_form(&filter, all, false).map_err(|_| error))
        } else {
            self.try_form(&filter, all, false)
        };
        let (in_kernel, rest) = match attempt {
            Ok((in_kernel, division)) => {
                let terms = division.deferred.join(", ");
                if let Some(term) = Rule::Terms(division.rest.clone()).needs_kernel() {
                    if division.deferred.contains(&term) {
                        bail!(
                            "the pinned filter can test '{term}' only for your own tasks\nRun as root, or name a command, -p or -t."
                        );
                    }
                    bail!(
                        "'{term}' is known only in the kernel, and {terms} here only in user space, so || cannot join them\nJoin them with a comma or &&."
                    );
                }
                if !terms.is_empty() {
                    self.notes.insert(format!(
                        "the kernel cannot judge {terms} here, so that is done in user space"
                    ));
                }
                (in_kernel, division.rest)
            }
            Err(reason) => {
                if let Some(term) = Rule::Terms(filter.clone()).needs_kernel() {
                    bail!(
                        "'{term}' is in no sample, so it can be tested only in the kernel, but {reason:#}"
                    );
                }
                self.notes
                    .insert(format!("filtering in user space, which costs more, since {reason:#}"));
                (None, filter.clone())
            }
        };
        if matches!(self.target, Target::Running(_)) {
            // A thread that started between an event's opening and its attachment has no program.
            let needs_only_samples =
                |clause: &Expression<Test>| !clause.tests().iter().any(|t| t.needs_kernel());
            let again =
                Expression::all(filter.into_clauses().into_iter().filter(needs_only_samples));
            return Ok((in_kernel, Some(Rule::Terms(again))));
        }
        Ok((in_kernel, (!rest.is_always()).then_some(Rule::Terms(rest))))
    }

    fn try_form(
        &mut self,
        filter: &Expression<Test>,
        all: &[Descriptor],
        compiles: bool,
    ) -> Result<(Option<InKernel>, steps::Division)> {
        let follows_tasks = compiles || self.target.follows_tasks();
        let knows = |word: Word| filter::pinned::knows(self.kernel, word, follows_tasks);
        let division = steps::divide(filter, &knows);
        let in_kernel = match &division.steps[..] {
            [] => None,
            steps if compiles => Some(self.compile(steps, all)?),
            steps => Some(self.store(steps, all)?),
        };
        Ok((in_kernel, division))
    }

    fn compile(&self, steps: &[Step], all: &[Descriptor]) -> Result<InKernel> {
        let (program, counts) = compiled::load(steps, self.kernel, self.next)
            .context("its program cannot be loaded")?;
        Ok(InKernel::Compiled { counts, _links: attach(&program, 0, all)?, program })
    }

    fn store(&mut self, steps: &[Step], all: &[Descriptor]) -> Result<InKernel> {
        let pinned = self.pinned.clone().map_or_else(|| Pinned::open().map(Rc::new), Ok)?;
        self.pinned = Some(Rc::clone(&pinned));
        let slot = pinned.store(steps)?;
        Ok(InKernel::Pinned { _links: attach(&pinned.filter, slot.cookie, all)?, pinned, slot })
    }
}

fn attach(program: &Program, cookie: u64, all: &[Descriptor]) -> Result<Vec<Link>> {
    let links = all.iter().map(|descriptor| program.attach(&descriptor.event, cookie));
    links.collect::<Result<_, _>>().map_err(|error| match Errno::from_io_error(&error) {
        Some(Errno::EXIST) => anyhow!("the event has a BPF program already"),
        _ => anyhow!("its program cannot be attached: {error}"),
    })
}

fn set_field_filter(text: &str, all: &[Descriptor]) -> Result<()> {
    let most = rustix::param::page_size() - 1;
    if text.len() > most {
        bail!("the kernel accepts a filter of at most {most} bytes, and this has {}", text.len());
    }
    let terminated = CString::new(text)?;
    all.iter().try_for_each(|descriptor| descriptor.event.set_filter(&terminated)).map_err(|error| {
        anyhow!(
            "the kernel refuses '{text}': {error}\n\
             .function requires the name of a kernel function and Linux 6.3, and CPUS{{}} requires Linux 6.6."
        )
    })
}
