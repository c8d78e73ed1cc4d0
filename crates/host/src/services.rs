//! Finds the processes of a service: by their program, their user, their ancestor or their unit.
//!
//! This process is never among them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Context, Result, ensure};

use super::tasks::{self, LONGEST_NAME, Thread};
use super::users;

/// The kinds of systemd unit that have processes.
const UNIT_SUFFIXES: [&str; 6] = [".service", ".scope", ".slice", ".socket", ".mount", ".swap"];

fn others() -> impl Iterator<Item = u32> {
    let is_running = |&pid: &u32| tasks::threads(pid).into_iter().any(Thread::is_alive);
    tasks::processes().into_iter().filter(|&pid| pid != std::process::id()).filter(is_running)
}

/// The processes that have this name, or whose program's file has.
pub fn of_program(name: &str) -> Result<Vec<u32>> {
    let short = &name.as_bytes()[..name.len().min(LONGEST_NAME)];
    let is_named = |&pid: &u32| {
        let file = || fs::read_link(format!("/proc/{pid}/exe"));
        Thread { pid, tid: pid }.name().is_some_and(|own| own == short)
            || file().is_ok_and(|path| path.ends_with(name))
    };
    let found: Vec<_> = others().filter(is_named).collect();
    ensure!(!found.is_empty(), "no process is named '{name}'; look it up with ps");
    Ok(found)
}

/// The processes whose real or effective user has this name or number.
pub fn of_user(name: &str) -> Result<Vec<u32>> {
    let uid = name.parse().ok().or_else(|| users::id_of(name));
    let uid = uid.with_context(|| {
        format!("there is no user '{name}' in /etc/passwd; give the number that id -u prints")
    })?;
    let is_own = |&pid: &u32| tasks::users_of(pid).iter().take(2).any(|&own| own == uid);
    let found: Vec<_> = others().filter(is_own).collect();
    ensure!(!found.is_empty(), "the user '{name}' has no process; look with ps -u");
    Ok(found)
}

/// The processes that descend from these.
pub fn descendants(ancestors: &[u32]) -> BTreeSet<u32> {
    let mut children = BTreeMap::<_, Vec<_>>::new();
    others().for_each(|pid| children.entry(tasks::parent_of(pid)).or_default().push(pid));
    let (mut found, mut waiting) = (BTreeSet::new(), ancestors.to_vec());
    while let Some(pid) = waiting.pop() {
        let own = children.remove(&Some(pid)).unwrap_or_default();
        found.extend(&own);
        waiting.extend(own);
    }
    found
}

/// A systemd unit that is running.
pub struct Unit {
    /// The path of its cgroup.
    pub cgroup: String,
    /// The processes in that cgroup and below it.
    pub processes: Vec<u32>,
}

/// The unit of this name, which is a service unless it says otherwise.
pub fn unit(name: &str) -> Result<Unit> {
    let has_suffix = UNIT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
    let name = if has_suffix { name.to_owned() } else { format!("{name}.service") };
    let mut by_cgroup = BTreeMap::<_, Vec<_>>::new();
    for pid in others() {
        let memberships = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        if let Some(cgroup) = cgroup_of_unit(&memberships, &name) {
            by_cgroup.entry(cgroup.to_owned()).or_default().push(pid);
        }
    }
    // A user's manager or a container can have a unit of the same name, but always further down.
    let depth = |cgroup: &String| cgroup.matches('/').count();
    let least = by_cgroup.keys().map(depth).min();
    by_cgroup.retain(|cgroup, _| Some(depth(cgroup)) == least);
    let paths = Vec::from_iter(by_cgroup.keys().cloned()).join(", ");
    ensure!(
        by_cgroup.len() < 2,
        "several units are named {name}\nGive one of these to -G: {paths}"
    );
    let (cgroup, processes) = by_cgroup.pop_first().with_context(|| {
        format!(
            "no unit named {name} has a process\n'systemctl list-units' shows those that run. \
             An instance has its whole name, such as postgresql@15-main."
        )
    })?;
    Ok(Unit { cgroup, processes })
}

/// The path up to the unit's own folder, in the text of a `/proc/PID/cgroup`.
fn cgroup_of_unit<'a>(memberships: &'a str, unit: &str) -> Option<&'a str> {
    let of_systemd = |line: &'a str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        matches!(controllers, "" | "name=systemd").then_some(path)
    };
    memberships.lines().filter_map(of_systemd).find_map(|path| {
        let mut starts = path.match_indices('/').map(|(at, _)| &path[..at]).chain([path]);
        starts.find(|start| start.rsplit('/').next() == Some(unit))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_a_whole_folder_of_systemds_hierarchy() {
        let find = |text| cgroup_of_unit(text, "a.service");
        assert_eq!(find("0::/system.slice/a.service/jobs\n"), Some("/system.slice/a.service"));
        assert_eq!(find("2:cpu:/a.service\n1:name=systemd:/s/a.service\n"), Some("/s/a.service"));
        assert_eq!(find("0::/system.slice/data.service\n"), None);
    }
}
