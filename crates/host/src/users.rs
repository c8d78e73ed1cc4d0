//! The users that `/etc/passwd` lists.
//!
//! glibc's name services know more users, but they are shared libraries that a static binary cannot
//! safely load. That also rules out `env::home_dir`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{env, fs};

#[derive(Debug, PartialEq)]
struct User<'a> {
    name: &'a [u8],
    id: u32,
    home: &'a [u8],
}

/// `HOME`, or else the user's folder in `/etc/passwd`. A service usually has no `HOME`.
pub fn home() -> Option<PathBuf> {
    match env::var_os("HOME").filter(|home| !home.is_empty()) {
        Some(home) => Some(home.into()),
        None => home_in(&fs::read("/etc/passwd").ok()?, rustix::process::getuid().as_raw()),
    }
}

/// The number of the user with this name.
pub fn id_of(name: &str) -> Option<u32> {
    let passwd = fs::read("/etc/passwd").ok()?;
    users_in(&passwd).find(|user| user.name == name.as_bytes()).map(|user| user.id)
}

fn home_in(passwd: &[u8], id: u32) -> Option<PathBuf> {
    let home = users_in(passwd).find(|user| user.id == id)?.home;
    (!home.is_empty()).then(|| OsStr::from_bytes(home).into())
}

fn users_in(passwd: &[u8]) -> impl Iterator<Item = User<'_>> {
    let entries = passwd.split(|&byte| byte == b'\n').filter(|line| !line.starts_with(b"#"));
    entries.filter_map(|entry| match entry.split(|&byte| byte == b':').collect::<Vec<_>>()[..] {
        [name, _password, id, _group, _comment, home, ..] => {
            Some(User { name, id: str::from_utf8(id).ok()?.parse().ok()?, home })
        }
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWD: &[u8] = b"#old:x:0:0::/old:/bin/sh\n\n+\nada:x:1000:0:Ad\xe1:/home/ada:/bin/sh\n\
                            root:x:0:0::/root:/bin/sh\ntoor:x:0:0::/toor:/bin/sh\nnone:x:7:7:::";

    #[test]
    fn the_first_entry_of_the_user_counts() {
        let homes = [0, 1000, 100, 7].map(|user| home_in(PASSWD, user));
        assert_eq!(homes, [Some("/root".into()), Some("/home/ada".into()), None, None]);
    }

    #[test]
    fn comments_and_broken_lines_are_not_users() {
        let first = users_in(PASSWD).next();
        assert_eq!(first, Some(User { name: b"ada", id: 1000, home: b"/home/ada" }));
    }
}
