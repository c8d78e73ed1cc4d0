//! What a filter did, in numbers and in words.

use probeline_perf_data::attr::{Attr, Flags};
use probeline_syntax::filter::Verdicts;

use crate::event::{Event, EventId};

pub struct FilterOutcome {
    pub event: EventId,
    pub is_pinned: bool,
    pub in_kernel: Option<Verdicts>,
    pub in_user_space: Option<Verdicts>,
}

impl FilterOutcome {
    pub fn dropped(&self) -> u64 {
        [self.in_kernel, self.in_user_space].iter().flatten().map(|part| part.dropped).sum()
    }

    /// This is unknown for the kernel's own filter on a tracepoint.
    fn kept(&self) -> Option<u64> {
        self.in_user_space.or(self.in_kernel).map(|last| last.kept)
    }

    pub fn summary(&self, event: &Event) -> Option<String> {
        let kernel = if self.is_pinned { "by the pinned filter" } else { "in the kernel" };
        let in_user_space =
            self.in_user_space.filter(|part| part.dropped > 0 || self.in_kernel.is_none());
        let parts = [(self.in_kernel, kernel), (in_user_space, "in user space")];
        let dropped = parts.map(|(part, place)| Some(format!("{} {place}", part?.dropped)));
        let dropped: Vec<_> = dropped.into_iter().flatten().collect();
        let (name, kept) = (&event.name, self.kept()?);
        Some(format!("[ filter on {name}: kept {kept}, dropped {} ]", dropped.join(" and ")))
    }

    /// Says plainly that nothing was kept.
    pub fn note(&self, event: &Event) -> Option<String> {
        let name = &event.name;
        let reason = fixed_period(&event.attr)
            .map(|period| format!("; as a clock, it has the period {period} in every sample"));
        (self.kept() == Some(0) && self.dropped() > 0)
            .then(|| format!("the filter kept no sample of {name}{}", reason.unwrap_or_default()))
    }

    /// Tells of samples that reached user space, but that the kernel's part had not seen.
    pub fn warning(&self, event: &Event) -> Option<String> {
        let (kernel, user) = self.in_kernel.zip(self.in_user_space)?;
        let unseen = (user.kept + user.dropped).saturating_sub(kernel.kept);
        (unseen > 0).then(|| {
            format!(
                "{unseen} samples of {} are of threads that started while its filter was being attached; any uid or gid was not tested for them",
                event.name
            )
        })
    }
}

/// The kernel turns a clock's frequency into nanoseconds, once.
fn fixed_period(attr: &Attr) -> Option<u64> {
    attr.is_clock().then(|| {
        if attr.flags.contains(Flags::FREQ) {
            1_000_000_000 / attr.sample_period
        } else {
            attr.sample_period
        }
    })
}
