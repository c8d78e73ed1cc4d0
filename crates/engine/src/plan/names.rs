//! Tells apart the events, programs and saved maps that would have one name.

use std::collections::{BTreeMap, BTreeSet};

use super::programs::ObjectPlan;
use crate::event::Evlist;

impl Evlist {
    /// `labels` has those of each event, best first. An event that has none keeps its name.
    pub(super) fn make_names_unique(
        &mut self,
        labels: Vec<Vec<String>>,
        objects: &mut [ObjectPlan],
    ) {
        relabel(self.events.iter_mut().map(|event| &mut event.name).zip(labels).collect());
        let (mut programs, mut maps) = (Vec::new(), Vec::new());
        for object in objects {
            let labels = vec![object.label.clone()];
            let [own_programs, own_maps] = object.recorded_names();
            programs.extend(own_programs.into_iter().map(|name| (name, labels.clone())));
            maps.extend(own_maps.into_iter().map(|name| (name, labels.clone())));
        }
        relabel(programs);
        relabel(maps);
    }
}

/// Makes each name that is not unique `NAME@LABEL`, with the first kind of label that differs among
/// its namesakes, or else with a number.
fn relabel(named: Vec<(&mut String, Vec<String>)>) {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    named.into_iter().for_each(|it| by_name.entry(it.0.clone()).or_default().push(it));
    for mut namesakes in by_name.into_values().filter(|namesakes| namesakes.len() > 1) {
        namesakes.retain(|(_, labels)| !labels.is_empty());
        let are_distinct = |&kind: &usize| {
            let labels = namesakes.iter().filter_map(|(_, labels)| labels.get(kind));
            labels.collect::<BTreeSet<_>>().len() == namesakes.len()
        };
        let kinds = namesakes.iter().map(|(_, labels)| labels.len()).min().unwrap_or(0);
        let kind = (0..kinds).find(are_distinct);
        for (number, (name, labels)) in (1_u32..).zip(namesakes) {
            *name = format!("{name}@{}", kind.map_or(number.to_string(), |it| labels[it].clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn relabelled(named: &[(&str, &[&str])]) -> Vec<String> {
        let mut names: Vec<_> = named.iter().map(|(name, _)| name.to_string()).collect();
        let labels =
            named.iter().map(|(_, labels)| labels.iter().map(|it| it.to_string()).collect());
        relabel(names.iter_mut().zip(labels).collect());
        names
    }

    #[test]
    fn namesakes_get_the_first_label_that_differs() {
        assert_eq!(relabelled(&[("e", &["a"]), ("f", &["a"])]), ["e", "f"]);
        assert_eq!(relabelled(&[("e", &["p", "x"]), ("e", &["q", "x"])]), ["e@p", "e@q"]);
        assert_eq!(relabelled(&[("e", &["p", "x"]), ("e", &["p", "y"])]), ["e@x", "e@y"]);
        assert_eq!(relabelled(&[("e", &["p"]), ("e", &["p"])]), ["e@1", "e@2"]);
        assert_eq!(relabelled(&[("e", &[]), ("e", &[]), ("e", &["p"])]), ["e", "e", "e@p"]);
    }
}
