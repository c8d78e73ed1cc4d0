//! Finds in the verifier's log what it refused, and why.

/// The helper that libbpf calls in place of a CO-RE access that it could not fit to this kernel.
pub const FAILED_CORE_ACCESS: i32 = 0x0bad_2310;

/// libbpf rewrites such a call in the log as this text if it has a relocation at the same index. It
/// does not know about the wrapper, so the relocation that it names is the wrong one.
const LIBBPF_REMARK: &str = "<invalid CO-RE relocation>";

/// Linux 7.3 follows its reason with a page of explanation that starts like this, and that speaks of
/// the wrapped program's instructions.
const EXPLANATION: &str = "\nVerification failed: ";

/// The end of a failed verification.
#[derive(Debug, PartialEq, Eq)]
pub struct Rejection<'a> {
    /// The last of the user's instructions that was examined: its index before wrapping, and its text.
    pub instruction: Option<(usize, &'a str)>,
    /// The verifier's reason, on one line.
    pub reason: String,
    /// The number of the helper, if the reason is a call of one that the kernel does not have.
    pub unknown_helper: Option<i32>,
}

impl<'a> Rejection<'a> {
    /// Reads the log of a wrapped program. `original` gives an index as it was before wrapping.
    pub fn find(log: &'a str, original: impl Fn(usize) -> Option<usize>) -> Self {
        let (log, explanation) = log.split_once(EXPLANATION).unwrap_or((log, ""));
        let is_remark = |line: &&str| {
            let is_state = line.split_once(": ").is_some_and(|(at, _)| at.parse::<usize>().is_ok());
            let starts =
                ["; ", "processed ", "verification time", "stack depth", "cur state", "old state"];
            !line.is_empty() && !is_state && !starts.iter().any(|start| line.starts_with(start))
        };
        let mut remarks: Vec<_> =
            log.lines().rev().take_while(|line| step(line).is_none()).filter(is_remark).collect();
        remarks.reverse();
        if remarks.is_empty() {
            remarks.extend(explanation.lines().next());
        }
        let reason = remarks.join("; ");
        let unknown_helper = if log.contains(LIBBPF_REMARK) {
            Some(FAILED_CORE_ACCESS)
        } else {
            remarks.iter().find_map(|line| line.strip_prefix("invalid func unknown#")?.parse().ok())
        };
        let mut steps = log.lines().rev().filter_map(step);
        let instruction = steps.find_map(|(at, text)| Some((original(at)?, text)));
        Self { instruction, reason, unknown_helper }
    }
}

/// Reads a line such as `12: (61) r1 = *(u32 *)(r0 +0)   ; R1=scalar()`.
fn step(line: &str) -> Option<(usize, &str)> {
    let (index, rest) = line.split_once(": ")?;
    let text =
        if rest == LIBBPF_REMARK { rest } else { rest.strip_prefix('(')?.split_once(") ")?.1 };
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
            unknown_helper: None,
        };
        assert_eq!(Rejection::find(log, |at| at.checked_sub(20)), expected);
    }

    #[test]
    fn the_explanation_is_left_out_unless_it_is_all_there_is() {
        let explanation = "\nVerification failed: Register Type Safety: Invalid dereference\n\n\
                           Reason:\n  R1 is a number.\nprocessed 2 insns\n";
        for (reason, expected) in [
            ("R1 invalid mem access 'scalar'\n", "R1 invalid mem access 'scalar'"),
            ("", "Register Type Safety: Invalid dereference"),
        ] {
            let log = format!("31: (61) r0 = *(u32 *)(r1 +0)\n{reason}{explanation}");
            assert_eq!(Rejection::find(&log, Some).reason, expected);
        }
    }

    #[test]
    fn a_failed_access_is_found_whether_or_not_libbpf_has_rewritten_the_log() {
        for ending in [
            "31: (85) call unknown#195896080\ninvalid func unknown#195896080\n",
            "31: <invalid CO-RE relocation>\nfailed to resolve CO-RE relocation <byte_off>\n",
        ] {
            let log = format!("30: (b7) r1 = 0\n{ending}processed 2 insns\n");
            let found = Rejection::find(&log, |at| at.checked_sub(20));
            assert_eq!(found.unknown_helper, Some(FAILED_CORE_ACCESS));
            assert_eq!(found.instruction.unwrap().0, 11);
        }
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
