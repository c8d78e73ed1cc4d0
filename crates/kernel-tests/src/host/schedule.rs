//! Which cases run on which kernels.

use std::env;

use anyhow::{Result, bail, ensure};

use crate::Case;

/// Every kernel that `scripts/guest` boots.
const ALL_KERNELS: [&str; 5] = ["5.10", "6.1", "6.12", "6.18", "7.3"];
/// An ordinary run has the kernel-dependent cases on each of these.
const USUAL_KERNELS: [&str; 4] = ["5.10", "6.1", "6.12", "7.3"];
/// It deals the other cases out among these, on which nearly everything is possible.
const MAIN_KERNELS: [&str; 2] = ["6.12", "7.3"];

/// Lists of cases. Each entry is a case's name, or a topic's followed by `::`.
pub struct Selections {
    /// The cases that take another path through probeline, or meet other behaviour, by kernel.
    pub kernel_dependent: &'static [&'static str],
    /// The cases of a quick run.
    pub quick: &'static [&'static str],
}

impl Selections {
    /// Fails if an entry names no case, as after a case was renamed.
    pub(crate) fn check(&self, all: &[&Case]) -> Result<()> {
        for entry in self.kernel_dependent.iter().chain(self.quick) {
            ensure!(all.iter().any(|case| lists(&[entry], case)), "no case is named {entry}");
        }
        Ok(())
    }
}

fn lists(entries: &[&str], case: &Case) -> bool {
    let name = case.name();
    entries.iter().any(|&entry| name == entry || (entry.ends_with("::") && name.starts_with(entry)))
}

/// The cases that one guest runs.
pub struct Share<'a> {
    pub kernel: &'static str,
    pub cases: Vec<&'a Case>,
}

/// What `PROBELINE_TEST_KERNEL` asks for.
pub enum Schedule {
    Usual,
    Quick,
    /// Every case runs on each of these kernels.
    Each(Vec<&'static str>),
}

impl Schedule {
    pub fn from_environment() -> Result<Self> {
        let known = |name| match ALL_KERNELS.into_iter().find(|kernel| *kernel == name) {
            Some(kernel) => Ok(kernel),
            None => bail!(
                "PROBELINE_TEST_KERNEL has {name:?}; use all, quick, or some of {}",
                ALL_KERNELS.join(",")
            ),
        };
        let Some(wanted) = env::var_os("PROBELINE_TEST_KERNEL") else { return Ok(Self::Usual) };
        Ok(match &*wanted.to_string_lossy() {
            "all" => Self::Each(ALL_KERNELS.into()),
            "quick" => Self::Quick,
            list => Self::Each(list.split(',').map(known).collect::<Result<_>>()?),
        })
    }

    pub fn shares<'a>(&self, cases: &[&'a Case], selections: &Selections) -> Vec<Share<'a>> {
        let kernels = match self {
            Self::Usual => &USUAL_KERNELS[..],
            Self::Quick => &MAIN_KERNELS,
            Self::Each(kernels) => kernels,
        };
        let runs = |kernel, case: &Case| {
            // Going by the name, a new case moves no other to another kernel.
            let number: usize = case.name().bytes().map(usize::from).sum();
            let is_dealt = MAIN_KERNELS[number % MAIN_KERNELS.len()] == kernel;
            match self {
                Self::Usual => is_dealt || lists(selections.kernel_dependent, case),
                Self::Quick => is_dealt && lists(selections.quick, case),
                Self::Each(_) => true,
            }
        };
        let share = |&kernel| Share {
            kernel,
            cases: cases.iter().copied().filter(|case| runs(kernel, case)).collect(),
        };
        kernels.iter().map(share).collect()
    }

    /// The kernels on which to try a case that its own kernel had to skip.
    pub fn second_choices(&self) -> &'static [&'static str] {
        match self {
            Self::Usual => &USUAL_KERNELS,
            Self::Quick | Self::Each(_) => &[],
        }
    }
}
