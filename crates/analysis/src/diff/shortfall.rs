//! Whether a recording lacks so much that it would pass for a quicker run.

use probeline_perf_data::Metadata;
use probeline_perf_data::attachment::Gap;
use probeline_perf_data::attr::Flags;

use crate::loss::Losses;
use crate::profile::Profile;

/// An event may lose one sample in so many.
const SAMPLES_FOR_EACH_LOSS: u64 = 100;

/// What a recording lacks, if that is too much. It completes a sentence that starts with its name.
pub fn shortfall(profile: &Profile, metadata: &Metadata, losses: &Losses) -> Option<String> {
    if metadata.is_checkpoint {
        return Some("was not finished by its recorder".into());
    }
    let of_any_event = losses.total() - losses.attributed();
    let counted = profile.events.iter().enumerate().filter(|(_, event)| event.weight.is_some());
    { counted }.find_map(|(index, event)| {
        let (name, totals, own) = (&event.name, profile.totals[index], losses.of_event(index));
        let samples = totals.counted.samples + totals.other_threads.samples;
        // A lost record of an unknown event counts against each that has samples.
        let lost = own.lost.saturating_add(if samples > 0 { of_any_event } else { 0 });
        let may_be_overwritten = event.attr.flags.contains(Flags::WRITE_BACKWARD);
        let usual = if may_be_overwritten { Gap::Overwritten } else { Gap::None };
        match metadata.attachments.accounts.get(&index).map_or(usual, |it| it.gap) {
            Gap::Overwritten => Some(format!("has only the latest samples of '{name}'")),
            Gap::Evicted | Gap::SetUidExec | Gap::NewThreads => {
                Some(format!("lacks an unknown number of samples of '{name}'"))
            }
            _ if lost > samples / SAMPLES_FOR_EACH_LOSS => {
                Some(format!("lost {lost} samples beside the {samples} of '{name}'"))
            }
            _ if own.throttles > samples / SAMPLES_FOR_EACH_LOSS => {
                Some(format!("had '{name}' throttled {} times", own.throttles))
            }
            _ => None,
        }
    })
}
