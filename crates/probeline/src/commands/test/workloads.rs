//! Workloads with the names and shapes of perf's. Their functions are not inlined, and each does
//! something after its last call, so that they show in samples and call chains.

use std::hint::black_box;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use signal_hook::consts::{SIGALRM, SIGINT};

use crate::messages::UsageError;

/// The turns of a loop between two looks at the clock, which then takes almost no samples.
const TURNS: u32 = 200_000;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Workload {
    /// Spin for some seconds [default: 1]
    Noploop,
    /// The same in two threads
    Thloop,
    /// The same in `leaf`, called by `parent`
    Leafloop,
    /// Take square roots for some seconds, in a child process
    Sqrtloop,
    #[value(hide = true)]
    SqrtloopChild,
    /// Make some number of direct, indirect and conditional calls [default: 999999]
    Brstack,
    /// Update two fields of a static variable, until it is killed
    Datasym,
}

impl Workload {
    pub fn run(self, arguments: &[String]) -> Result<()> {
        let argument = match (self, arguments) {
            (_, []) => None,
            (Self::Datasym, _) => {
                bail!(UsageError("datasym accepts no argument; it runs until it is killed".into()))
            }
            (_, [only]) => Some(only.as_str()),
            _ => bail!(UsageError("a workload accepts one argument at most".into())),
        };
        match self {
            Self::Noploop => noploop(&Limit::new(argument)?),
            Self::Thloop => thloop(&Limit::new(argument)?),
            Self::Leafloop => parent(&Limit::new(argument)?),
            Self::Sqrtloop => {
                let _ctrl_c_is_for_the_child = Limit::new(argument)?;
                let mut child = Command::new(std::env::current_exe()?);
                let status =
                    child.args(["test", "-w", "sqrtloop-child"]).args(argument).status()?;
                ensure!(status.success(), "the child ended with {status}");
            }
            Self::SqrtloopChild => sqrtloop(&Limit::new(argument)?),
            Self::Brstack => {
                let count = argument.unwrap_or("999999");
                let count: u64 =
                    count.parse().ok().with_context(|| format!("'{count}' is not a count"))?;
                (0..count.div_ceil(2)).for_each(brstack_bench);
            }
            Self::Datasym => datasym(),
        }
        Ok(())
    }
}

/// When a timed workload ends.
struct Limit {
    end: Option<Instant>,
    signalled: Arc<AtomicBool>,
}

impl Limit {
    fn new(seconds: Option<&str>) -> Result<Self> {
        let text = seconds.unwrap_or("1");
        let length =
            text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let length =
            length.with_context(|| UsageError(format!("'{text}' is not a number of seconds")))?;
        let signalled = Arc::default();
        for signal in [SIGINT, SIGALRM] {
            signal_hook::flag::register(signal, Arc::clone(&signalled))?;
        }
        Ok(Self {
            end: Instant::now().checked_add(length).filter(|_| !length.is_zero()),
            signalled,
        })
    }

    /// Repeats `turn` inside the caller's own code.
    #[inline(always)]
    fn repeat(&self, mut turn: impl FnMut(u32)) {
        while !self.signalled.load(Relaxed) && self.end.is_none_or(|end| Instant::now() < end) {
            let mut number = 0;
            while number < TURNS {
                turn(number);
                number += 1;
            }
        }
    }
}

// The loops differ a little, or the compiler would merge them under one name.

#[inline(never)]
fn noploop(limit: &Limit) {
    limit.repeat(|_| black_box(()));
}

fn thloop(limit: &Limit) {
    thread::scope(|scope| {
        scope.spawn(|| test_loop(limit));
        test_loop(limit);
    });
}

#[inline(never)]
fn test_loop(limit: &Limit) {
    limit.repeat(|number| _ = black_box(number));
}

#[inline(never)]
fn parent(limit: &Limit) {
    leaf(limit);
    black_box(());
}

#[inline(never)]
fn leaf(limit: &Limit) {
    limit.repeat(|number| _ = black_box(!number));
}

#[inline(never)]
fn sqrtloop(limit: &Limit) {
    limit.repeat(|number| _ = black_box(f64::from(number).sqrt()));
}

#[inline(never)]
fn brstack_bench(round: u64) {
    if round.is_multiple_of(3) {
        brstack_foo();
    }
    brstack_bar();
    black_box(brstack_foo as fn())();
    black_box(());
}

#[inline(never)]
fn brstack_foo() {
    brstack_bar();
    black_box(());
}

#[inline(never)]
fn brstack_bar() {
    black_box(());
}

/// One cache line, with a field at each end.
#[repr(align(64))]
struct Line([AtomicU8; 64]);

/// Not zeros, so that it lies in the file's own mapping and an address in it has a name.
static BUF1: Line = Line([const { AtomicU8::new(1) }; 64]);

#[inline(never)]
fn datasym() -> ! {
    let [first, .., last] = &BUF1.0;
    loop {
        first.store(first.load(Relaxed).wrapping_add(1), Relaxed);
        last.store(last.load(Relaxed).wrapping_add(first.load(Relaxed)), Relaxed);
    }
}
