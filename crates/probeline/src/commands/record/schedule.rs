//! What a run does at which time. Times count from its start.

use std::collections::VecDeque;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Enable,
    Disable,
    Stop,
    /// Write the overwritten rings out, and start a new file if files are switched.
    Dump,
}

#[derive(Clone, Default)]
pub struct Schedule {
    /// In order of time.
    pub fixed: VecDeque<(Duration, Action)>,
    /// The time between switches, and that of the next.
    pub periodic: Option<(Duration, Duration)>,
    pub trigger: Trigger,
}

#[derive(Clone, Default)]
pub struct Trigger {
    /// How long the recording goes on before the dump.
    pub after: Duration,
    /// The least time from one firing to the next.
    pub interval: Duration,
    fired: Option<Duration>,
    dump_at: Option<Duration>,
    /// Whether it has been pulled too soon to fire.
    pub was_held_back: bool,
}

impl Trigger {
    pub fn new(after: Duration, interval: Duration) -> Self {
        Self { after, interval, ..Self::default() }
    }

    /// A pull while a dump is coming belongs to that dump.
    pub fn pull(&mut self, now: Duration) {
        if self.dump_at.is_some() {
        } else if self.fired.is_some_and(|fired| now < fired + self.interval) {
            self.was_held_back = true;
        } else {
            (self.fired, self.dump_at) = (Some(now), Some(now + self.after));
        }
    }
}

impl Schedule {
    /// When the next action is due.
    pub fn next(&self) -> Option<Duration> {
        let (fixed, periodic) = (self.fixed.front().map(|it| it.0), self.periodic.map(|it| it.1));
        [fixed, periodic, self.trigger.dump_at].into_iter().flatten().min()
    }

    /// Takes an action that is due.
    pub fn take(&mut self, now: Duration) -> Option<Action> {
        let mut dumps = self.trigger.dump_at.take_if(|at| *at <= now).is_some();
        if let Some((period, next)) = self.periodic.as_mut().filter(|(_, next)| *next <= now) {
            // Switches keep their beat, and those that were missed are not made up for.
            let late = (now - *next).as_nanos() % period.as_nanos();
            *next = now + *period - Duration::from_nanos(late as u64);
            dumps = true;
        }
        let fixed = || self.fixed.pop_front_if(|(at, _)| *at <= now).map(|(_, action)| action);
        dumps.then_some(Action::Dump).or_else(fixed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[test]
    fn a_trigger_waits_and_then_rests() {
        let mut schedule =
            Schedule { trigger: Trigger::new(ms(5), ms(100)), ..Schedule::default() };
        let mut dumps = Vec::new();
        for now in 0..300 {
            if [10, 12, 50, 109, 110, 250].contains(&now) {
                schedule.trigger.pull(ms(now));
                assert_eq!(schedule.trigger.was_held_back, now >= 50);
            }
            dumps.extend(schedule.take(ms(now)).map(|_| now));
        }
        assert_eq!((dumps, schedule.next()), (vec![15, 115, 255], None));
    }

    #[test]
    fn switches_do_not_drift() {
        let fixed = [(ms(20), Action::Enable)].into();
        let mut schedule =
            Schedule { fixed, periodic: Some((ms(10), ms(10))), ..Schedule::default() };
        assert_eq!(schedule.take(ms(9)), None);
        let taken = [(); 3].map(|()| schedule.take(ms(37)));
        assert_eq!(taken, [Some(Action::Dump), Some(Action::Enable), None]);
        assert_eq!(schedule.next(), Some(ms(40)));
    }
}
