//! Adds up the live allocations in the tables of the program `leaks`.

use std::collections::BTreeMap;

use anyhow::Result;
use probeline_host::clocks::event_time;
use probeline_host::diagnostics::warn;
use probeline_host::tasks;
use probeline_sys::clock;
use zerocopy::FromBytes;

use super::RunningObject;
use crate::source::LiveSite;

const LIVE: &str = "live_allocations";

/// `struct allocation`.
#[repr(C)]
#[derive(FromBytes)]
struct Allocation {
    size: u64,
    site: u64,
    time: u64,
}

impl RunningObject {
    /// The sites that have live allocations. There are none unless it is `leaks`.
    pub fn live_sites(&self) -> Result<Vec<LiveSite>> {
        let plan = &self.maps.plan;
        let Some(((map, offset), event)) = plan.least_age.as_ref().zip(plan.own_event()) else {
            return Ok(Vec::new());
        };
        let least_age = self.maps.number(map, 0, *offset).unwrap_or(0);
        let latest = event_time(clock::MONOTONIC)?.saturating_sub(least_age);
        let (live, mut sites) = (self.maps.named(LIVE)?, BTreeMap::<_, LiveSite>::new());
        for value in live.hash_values()?.chunks(size_of::<Allocation>()) {
            let value = Allocation::read_from_bytes(value).ok();
            if let Some(Allocation { size, site: id, .. }) = value.filter(|it| it.time <= latest) {
                let site = sites.entry(id).or_insert(LiveSite { event, id, ..LiveSite::default() });
                site.bytes = site.bytes.saturating_add(size);
                site.allocations += 1;
            }
        }
        let has_our_ids = tasks::in_first_pid_namespace()?;
        for site in sites.values_mut() {
            let known = self.maps.named("sites")?.get(&site.id.to_ne_bytes())?.unwrap_or_default();
            if let Ok(([ids, time, caller], _)) = <[u64; 3]>::read_from_prefix(&known) {
                (site.pid_tgid, site.time, site.caller) =
                    (ids * u64::from(has_our_ids), time, caller);
            }
        }
        Ok(sites.into_values().collect())
    }

    /// Nothing sees what is freed during a pause, so the allocations from before it must go.
    pub(super) fn forget_allocations(&self) -> Result<()> {
        if self.maps.plan.least_age.is_none() {
            return Ok(());
        }
        if let count @ 1.. = self.maps.named(LIVE)?.clear()? {
            warn(format_args!(
                "leaks forgets {count} allocations, since a pause may have freed them"
            ));
        }
        Ok(())
    }
}
