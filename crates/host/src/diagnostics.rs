//! Warnings and notes, as values. The libraries report them here, and never write to a terminal.
//!
//! They can arise on any thread and at any moment of a long run, so one [`Subscriber`] gets them all.

use std::cell::RefCell;
use std::fmt::Display;
use std::sync::OnceLock;

/// Options that are wrong in a way that their parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// What kind of message a diagnostic is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// It helps only with finding a fault.
    Detail,
    /// It reports ordinary progress.
    Status,
    /// Something was done differently from how it was asked for, with the same result.
    Note,
    /// The result may not be what the user expects.
    Warning,
    /// Events are missing. This must be shown even to a user who asked for quiet.
    Loss,
    /// It answers a request, or says why the run ends. This must be shown too.
    Reply,
}

/// One message for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// Its kind.
    pub level: Level,
    /// Its text, which may hold names that are not yet escaped.
    pub text: String,
}

/// Whoever shows diagnostics to the user.
pub trait Subscriber: Sync {
    /// Shows a diagnostic, or drops it.
    fn receive(&self, diagnostic: Diagnostic);

    /// Whether [`Level::Detail`] is shown.
    fn wants_details(&self) -> bool;
}

static SUBSCRIBER: OnceLock<&dyn Subscriber> = OnceLock::new();

thread_local! {
    static HELD: RefCell<Option<Vec<Diagnostic>>> = const { RefCell::new(None) };
}

/// Runs an attempt, and returns what it would have reported beside its result.
pub fn hold<T>(attempt: impl FnOnce() -> T) -> (T, Vec<Diagnostic>) {
    let outer = HELD.replace(Some(Vec::new()));
    let result = attempt();
    (result, HELD.replace(outer).unwrap_or_default())
}

/// Sends all later diagnostics to `subscriber`. Only the first call has an effect.
pub fn subscribe(subscriber: &'static dyn Subscriber) {
    SUBSCRIBER.get_or_init(|| subscriber);
}

/// Whether an error should include details, such as the verifier's whole log.
pub fn wants_details() -> bool {
    SUBSCRIBER.get().is_some_and(|subscriber| subscriber.wants_details())
}

impl Diagnostic {
    /// Makes one without reporting it.
    pub fn new(level: Level, text: impl Display) -> Self {
        Self { level, text: text.to_string() }
    }

    /// Hands it to the subscriber.
    pub fn report(self) {
        if HELD.with_borrow(Option::is_some) {
            HELD.with_borrow_mut(|held| held.get_or_insert_default().push(self));
        } else if let Some(subscriber) = SUBSCRIBER.get() {
            subscriber.receive(self);
        }
    }
}

/// Reports a [`Level::Detail`].
pub fn verbose(text: impl Display) {
    Diagnostic::new(Level::Detail, text).report();
}

/// Reports a [`Level::Status`].
pub fn say(text: impl Display) {
    Diagnostic::new(Level::Status, text).report();
}

/// Reports a [`Level::Note`].
pub fn note(text: impl Display) {
    Diagnostic::new(Level::Note, text).report();
}

/// Reports a [`Level::Warning`].
pub fn warn(text: impl Display) {
    Diagnostic::new(Level::Warning, text).report();
}

/// Reports a [`Level::Loss`].
pub fn warn_of_loss(text: impl Display) {
    Diagnostic::new(Level::Loss, text).report();
}

/// Reports a [`Level::Reply`].
pub fn reply(text: impl Display) {
    Diagnostic::new(Level::Reply, text).report();
}
