//! The user's home folder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{env, fs};

/// `HOME`, or else the user's folder in `/etc/passwd`. A service usually has no `HOME`.
///
/// `env::home_dir` would ask glibc's name services, which are shared libraries that a static
/// binary cannot safely load.
pub fn folder() -> Option<PathBuf> {
    match env::var_os("HOME").filter(|home| !home.is_empty()) {
        Some(home) => Some(home.into()),
        None => listed_in(&fs::read("/etc/passwd").ok()?, rustix::process::getuid().as_raw()),
    }
}

fn listed_in(passwd: &[u8], user: u32) -> Option<PathBuf> {
    let user = user.to_string();
    let entries = passwd.split(|&byte| byte == b'\n').filter(|line| !line.starts_with(b"#"));
    let home = entries
        .map(|entry| entry.split(|&byte| byte == b':').collect::<Vec<_>>())
        .find_map(|fields| match fields[..] {
            [_name, _password, id, _group, _comment, home, ..] if id == user.as_bytes() => {
                Some(home)
            }
            _ => None,
        })?;
    (!home.is_empty()).then(|| OsStr::from_bytes(home).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_entry_of_the_user_counts() {
        let passwd = b"#old:x:0:0::/old:/bin/sh\n\n+\nada:x:1000:0:Ad\xe1:/home/ada:/bin/sh\n\
                       root:x:0:0::/root:/bin/sh\ntoor:x:0:0::/toor:/bin/sh\nnone:x:7:7:::";
        let homes = [0, 1000, 100, 7].map(|user| listed_in(passwd, user));
        assert_eq!(homes, [Some("/root".into()), Some("/home/ada".into()), None, None]);
    }
}
