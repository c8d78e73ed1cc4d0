//! Finds in the verifier's log what it refused, and why.

/// The number that libbpf calls in place of an access that it could not fit to this kernel.
const POISONED_CALL: &str = "unknown#195896080";

/// The end of a failed verification.
#[derive(Debug, PartialEq, Eq)]
pub struct Rejection<'a> {
    /// The last of the user's instructions that was examined: its index before wrapping, and its text.
    pub instruction: Option<(usize, &'a str)>,
    /// The verifier's reason, on one line.
    pub reason: String,
}

impl<'a> Rejection<'a> {
    /// Reads the log of a wrapped program. `original` gives an index as it was before wrapping.
    pub fn find(log: &'a str, original: impl Fn(usize) -> Option<usize>) -> Self {
        let is_remark = |line: &&str| {
            let is_state = line.split_once(": ").is_some_and(|(at, _)| at.parse::<usize>().is_ok());
            let starts =
                ["; ", "processed ", "verification time", "stack depth", "cur state", "old state"];
            !line.is_empty() && !is_state && !starts.iter().any(|start| line.starts_with(start))
        };
        let mut remarks: Vec<_> =
            log.lines().rev().take_while(|line| step(line).is_none()).filter(is_remark).collect();
        remarks.reverse();
        let reason = match remarks.join("; ") {
            reason if reason.contains(POISONED_CALL) => {
                "this kernel lacks a type or field that the program uses".to_owned()
            }
            reason => reason,
        };
        let mut steps = log.lines().rev().filter_map(step);
        let instruction = steps.find_map(|(at, text)| Some((original(at)?, text)));
        Self { instruction, reason }
    }
}

/// Reads a line such as `12: (61) r1 = *(u32 *)(r0 +0)   ; R1=scalar()`.
fn step(line: &str) -> Option<(usize, &str)> {
    let (index, rest) = line.split_once(": (")?;
    let (_, text) = rest.split_once(") ")?;
    Some((index.parse().ok()?, text.split(';').next()?.trim_end()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reason_follows_the_last_instruction() {
        let log = "0: R1=ctx() R10=fp0\n; x = *p;\n30: (b7) r1 = 0    ; R1_w=0\n\
                   31: (61) r0 = *(u32 *)(r1 +0)\nR1 invalid mem access 'scalar'\n\
                   processed 2 insns (limit 1000000)\n";
        let expected = Rejection {
            instruction: Some((11, "r0 = *(u32 *)(r1 +0)")),
            reason: "R1 invalid mem access 'scalar'".into(),
        };
        assert_eq!(Rejection::find(log, |at| at.checked_sub(20)), expected);
    }

    #[test]
    fn a_fault_in_the_wrapper_is_laid_at_the_instruction_that_led_there() {
        let log = "20: (05) goto pc-12\n9: (bc) w0 = w0\nR0 !read_ok\n";
        assert_eq!(
            Rejection::find(log, |at| at.checked_sub(20)).instruction,
            Some((0, "goto pc-12"))
        );
    }
}
