//! What a run does at which time. Times count from its start.

use std::collections::VecDeque;
use std::time::Duration;

/// Something that is done at a set time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Start the events.
    Enable,
    /// Pause them.
    Disable,
    /// End the run.
    Stop,
    /// Have the sink bring its output up to date: take a snapshot, switch files or end an interval.
    Flush,
}

/// When a run's events are on, and when its sink is flushed.
#[derive(Clone, Default)]
pub struct Schedule {
    /// Whether the events wait for an [`Action::Enable`] or a control command.
    pub starts_disabled: bool,
    /// Actions at set times, in order of time.
    pub fixed: Vec<(Duration, Action)>,
    /// The time between two flushes.
    pub period: Option<Duration>,
    /// The time after which the run ends.
    pub timeout: Option<Duration>,
    /// Whether `period` and `timeout` count from when the events are first enabled.
    pub counts_from_enabling: bool,
    /// How long the run goes on between a trigger and its flush.
    pub trigger_delay: Duration,
    /// The least time from one firing of a trigger to the next.
    pub trigger_interval: Duration,
}

/// A run's progress through its schedule.
#[derive(Default)]
pub struct Timers {
    schedule: Schedule,
    fixed: VecDeque<(Duration, Action)>,
    has_started: bool,
    next_flush: Option<Duration>,
    deadline: Option<Duration>,
    last_trigger: Option<Duration>,
    triggered_flush: Option<Duration>,
    /// Whether a trigger has been pulled too soon to fire.
    pub has_held_back_trigger: bool,
}

impl Timers {
    pub fn new(schedule: &Schedule) -> Self {
        let fixed = schedule.fixed.iter().copied().collect();
        let mut timers = Self { schedule: schedule.clone(), fixed, ..Self::default() };
        if !(schedule.starts_disabled && schedule.counts_from_enabling) {
            timers.start(Duration::ZERO);
        }
        timers
    }

    fn start(&mut self, now: Duration) {
        self.has_started = true;
        self.next_flush = self.schedule.period.map(|period| now + period);
        self.deadline = self.schedule.timeout.map(|timeout| now + timeout);
    }

    pub fn pull_trigger(&mut self, now: Duration) {
        // A pull while a flush is coming belongs to that flush.
        if self.triggered_flush.is_some() {
            return;
        }
        if self.last_trigger.is_some_and(|last| now < last + self.schedule.trigger_interval) {
            self.has_held_back_trigger = true;
        } else {
            self.last_trigger = Some(now);
            self.triggered_flush = Some(now + self.schedule.trigger_delay);
        }
    }

    /// When the next action is due.
    pub fn next(&self) -> Option<Duration> {
        let fixed = self.fixed.front().map(|&(time, _)| time);
        [fixed, self.next_flush, self.deadline, self.triggered_flush].into_iter().flatten().min()
    }

    /// Takes an action that is due.
    pub fn take(&mut self, now: Duration) -> Option<Action> {
        let is_due = |time: &mut Duration| *time <= now;
        if self.deadline.take_if(is_due).is_some() {
            return Some(Action::Stop);
        }
        let mut must_flush = self.triggered_flush.take_if(is_due).is_some();
        if let Some(period) = self.schedule.period
            && let Some(due) = self.next_flush.take_if(is_due)
        {
            // Flushes do not drift, and those that were missed are not made up for.
            let late = (now - due).as_nanos() % period.as_nanos();
            self.next_flush = Some(now + period - Duration::from_nanos(late as u64));
            must_flush = true;
        }
        if must_flush {
            return Some(Action::Flush);
        }
        let (_, action) = self.fixed.pop_front_if(|(time, _)| is_due(time))?;
        if action == Action::Enable && !self.has_started {
            self.start(now);
        }
        Some(action)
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
        let schedule =
            Schedule { trigger_delay: ms(5), trigger_interval: ms(100), ..Schedule::default() };
        let (mut timers, mut flushes) = (Timers::new(&schedule), Vec::new());
        for now in 0..300 {
            if [10, 12, 50, 109, 110, 250].contains(&now) {
                timers.pull_trigger(ms(now));
                assert_eq!(timers.has_held_back_trigger, now >= 50);
            }
            flushes.extend(timers.take(ms(now)).map(|_| now));
        }
        assert_eq!((flushes, timers.next()), (vec![15, 115, 255], None));
    }

    #[test]
    fn flushes_do_not_drift() {
        let fixed = vec![(ms(20), Action::Enable)];
        let mut timers =
            Timers::new(&Schedule { fixed, period: Some(ms(10)), ..Schedule::default() });
        assert_eq!(timers.take(ms(9)), None);
        let taken = [(); 3].map(|()| timers.take(ms(37)));
        assert_eq!(taken, [Some(Action::Flush), Some(Action::Enable), None]);
        assert_eq!(timers.next(), Some(ms(40)));
    }

    #[test]
    fn intervals_and_the_timeout_can_wait_for_the_delay() {
        let mut timers = Timers::new(&Schedule {
            starts_disabled: true,
            fixed: vec![(ms(25), Action::Enable)],
            period: Some(ms(10)),
            timeout: Some(ms(20)),
            counts_from_enabling: true,
            ..Schedule::default()
        });
        let taken: Vec<_> = (0..=45).filter_map(|now| Some((now, timers.take(ms(now))?))).collect();
        assert_eq!(taken, [(25, Action::Enable), (35, Action::Flush), (45, Action::Stop)]);
    }
}
