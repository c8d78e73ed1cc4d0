//! Help with a mistyped name.

/// "Did you mean …?" with the candidates nearest to a mistyped name, if any is near.
pub fn suggestion<S: AsRef<str>>(
    typed: &str,
    candidates: impl IntoIterator<Item = S>,
) -> Option<String> {
    const MOST_SHOWN: usize = 5;
    let most_edits = (typed.len() / 4).clamp(1, 3);
    let distance = |candidate: &str| {
        let extra = candidate.len().abs_diff(typed.len());
        let edits = (extra <= most_edits).then(|| strsim::osa_distance(typed, candidate));
        (edits.filter(|&edits| edits <= most_edits)).or_else(|| {
            (typed.len() > 3 && candidate.contains(typed)).then_some(most_edits + extra)
        })
    };
    let near =
        candidates.into_iter().filter_map(|c| Some((distance(c.as_ref())?, c.as_ref().to_owned())));
    let near: std::collections::BTreeSet<_> = near.collect();
    let names: Vec<_> = near.into_iter().take(MOST_SHOWN).map(|(_, name)| name).collect();
    (!names.is_empty()).then(|| format!("Did you mean {}?", names.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::suggestion;

    #[test]
    fn typos_come_before_longer_names() {
        let names = ["vfs_read.cold", "vfs_reed", "vfs_write", "vfs_reed"];
        assert_eq!(suggestion("vfs_read", names).unwrap(), "Did you mean vfs_reed, vfs_read.cold?");
        assert_eq!(suggestion("nothing_like_it", names), None);
    }
}
