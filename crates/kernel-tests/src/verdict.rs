//! The line that the guest prints for each case, and that the host counts.

/// How a case ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    Failed,
    Skipped,
}

impl Verdict {
    fn word(self) -> &'static str {
        match self {
            Self::Passed => "ok",
            Self::Failed => "FAILED",
            Self::Skipped => "skipped",
        }
    }

    /// Whatever else the guest prints about a case is indented, so it cannot pass for this line.
    pub fn line(self, name: &str, remark: &str) -> String {
        format!("{:7} {name} ({remark})", self.word())
    }

    /// The verdict and the case's name, if `line` is such a line.
    pub fn parse(line: &str) -> Option<(Self, &str)> {
        let (word, rest) = line.split_once(' ')?;
        let all = [Self::Passed, Self::Failed, Self::Skipped];
        let verdict = all.into_iter().find(|verdict| verdict.word() == word)?;
        Some((verdict, rest.split_whitespace().next()?))
    }
}
