//! The kernel's tracepoints. Nothing here writes to tracefs.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use probeline_perf_data::tracepoint::Format;
use probeline_syntax::event::TracepointPattern;

use super::names_in;

/// The group of the probes that a run defines for itself.
pub(crate) const PRIVATE_GROUP: &str = "probeline_run";

const MOUNT_POINTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];

/// A tracepoint, with the description that a recording stores.
#[derive(Clone)]
pub struct Tracepoint {
    /// Its group, such as `sched`.
    pub system: String,
    /// Its format file.
    pub text: String,
    /// Its format file, parsed.
    pub format: Format,
}

impl Tracepoint {
    /// From the text of its format file.
    pub fn parse(system: &str, text: String) -> Result<Self> {
        Ok(Self { system: system.to_owned(), format: Format::parse(&text)?, text })
    }

    /// Whether it is the entry or the return of one system call.
    pub fn is_of_call(&self) -> bool {
        self.system == "syscalls"
    }

    /// `SYSTEM:NAME`.
    pub fn name(&self) -> String {
        format!("{}:{}", self.system, self.format.name)
    }
}

/// The mounted tracefs.
pub struct Tracefs(pub(super) PathBuf);

fn no_permission(mount_point: &Path) -> anyhow::Error {
    anyhow::anyhow!(
        "no permission to read {}; run as root, or mount it with -o gid=GROUP,mode=750",
        mount_point.display()
    )
}

impl Tracefs {
    /// Looks for it in the usual places.
    pub fn find() -> Result<Self> {
        let [usual, _] = MOUNT_POINTS;
        for mount_point in MOUNT_POINTS.map(Path::new) {
            match fs::read_dir(mount_point.join("events")) {
                Ok(_) => return Ok(Self(mount_point.to_owned())),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    return Err(no_permission(mount_point));
                }
                Err(_) => {}
            }
        }
        bail!("tracefs is not mounted; run: mount -t tracefs tracefs {usual}")
    }

    /// The tracepoints that match, in order of their names.
    pub fn matching(&self, pattern: &TracepointPattern) -> Result<Vec<Tracepoint>> {
        let events = self.0.join("events");
        let mut found = Vec::new();
        for system in expand(&events, &pattern.system)? {
            for name in expand(&events.join(&system), &pattern.name)? {
                let path = events.join(&system).join(name).join("format");
                let text = match fs::read_to_string(&path) {
                    Err(e)
                        if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
                    {
                        continue;
                    }
                    Err(e) if e.kind() == ErrorKind::PermissionDenied => {
                        return Err(no_permission(&self.0));
                    }
                    text => {
                        text.map_err(Into::into).and_then(|text| Tracepoint::parse(&system, text))
                    }
                };
                found.push(text.with_context(|| format!("cannot read {}", path.display()))?);
            }
        }
        Ok(found)
    }

    /// The tracepoints that have these ids.
    pub(crate) fn with_ids(&self, ids: &BTreeSet<u64>) -> Vec<Tracepoint> {
        let found = |name: &str| {
            let (system, name) = name.split_once(':')?;
            let folder = self.0.join("events").join(system).join(name);
            ids.get(&super::read_line(folder.join("id")).ok()?.parse().ok()?)?;
            Tracepoint::parse(system, fs::read_to_string(folder.join("format")).ok()?).ok()
        };
        self.names().iter().flatten().filter_map(|name| found(name)).collect()
    }

    /// The `system:name` of each probe or other event that anyone has defined by name.
    pub fn dynamic_events(&self) -> BTreeSet<String> {
        let list = fs::read(self.0.join("dynamic_events")).unwrap_or_default();
        // A line starts like `p:probe/vfs_read`.
        let name = |line: &str| Some(line.split([':', ' ', '\t']).nth(1)?.replace('/', ":"));
        String::from_utf8_lossy(&list).lines().filter_map(name).collect()
    }

    /// Every `system:name`.
    pub fn names(&self) -> Result<Vec<String>> {
        let list = match fs::read_to_string(self.0.join("available_events")) {
            Err(e) if e.kind() == ErrorKind::PermissionDenied => {
                return Err(no_permission(&self.0));
            }
            list => list.context("cannot list the tracepoints")?,
        };
        let is_private = |name: &str| name.split(':').next() == Some(PRIVATE_GROUP);
        Ok(list.lines().filter(|name| !is_private(name)).map(str::to_owned).collect())
    }

    /// The functions that ftrace can hook, as the kernel lists them.
    pub fn functions(&self) -> Option<String> {
        fs::read_to_string(self.0.join("available_filter_functions")).ok()
    }

    /// The constant strings that some tracepoints record by address.
    pub fn printk_formats(&self) -> Vec<u8> {
        fs::read(self.0.join("printk_formats")).unwrap_or_default()
    }
}

/// The most bytes of a string or a buffer that the tracepoint of a system call records.
///
/// For perf events that is fixed when the kernel is built. ftrace's setting starts out the same, and
/// is all that tells. A kernel without the setting records none.
pub fn call_data_limit() -> u8 {
    static LIMIT: LazyLock<u8> = LazyLock::new(|| {
        let path = Tracefs::find().ok().map(|tracefs| tracefs.0.join("syscall_user_buf_size"));
        path.and_then(|path| super::read_line(path).ok()?.parse().ok()).unwrap_or(0)
    });
    *LIMIT
}

fn expand(folder: &Path, pattern: &str) -> Result<Vec<String>> {
    if !pattern.contains(['*', '?', '[']) {
        return Ok(vec![pattern.to_owned()]);
    }
    let glob = glob::Pattern::new(pattern).with_context(|| format!("bad pattern '{pattern}'"))?;
    // ftrace's own records look like tracepoints, but most cannot be opened.
    let is_meant =
        |name: &String| glob.matches(name) && !["ftrace", PRIVATE_GROUP].contains(&&**name);
    Ok(names_in(folder).into_iter().filter(is_meant).collect())
}
