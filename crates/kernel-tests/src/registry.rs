//! How a topic lists its cases.

use std::time::Duration;

/// One test, as [`cases!`](crate::cases) lists it.
pub struct Case {
    path: &'static str,
    pub(crate) body: fn(),
    pub(crate) time_limit: Duration,
}

impl Case {
    #[doc(hidden)]
    pub const fn new(path: &'static str, body: fn()) -> Self {
        // Generous: emulation is slow, and slower on a busy machine.
        Self { path, body, time_limit: Duration::from_secs(180) }
    }

    #[doc(hidden)]
    pub const fn with_time_limit(self, seconds: u64) -> Self {
        Self { time_limit: Duration::from_secs(seconds), ..self }
    }

    /// `topic::function`, without the crate's name.
    pub(crate) fn name(&self) -> &'static str {
        self.path.split_once("::").map_or(self.path, |(_, name)| name)
    }
}

/// Lists a topic's cases as `CASES`: `cases![quick, slow => 600]` gives `slow` 600 seconds.
///
/// A function that is left out is dead code, which the lints refuse.
#[macro_export]
macro_rules! cases {
    ($($function:ident $(=> $seconds:expr)?),+ $(,)?) => {
        pub const CASES: &[$crate::Case] = &[$(
            $crate::Case::new(concat!(module_path!(), "::", stringify!($function)), $function)
                $(.with_time_limit($seconds))?
        ),+];
    };
}
