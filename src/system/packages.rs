//! The little that safebox knows of package managers: where each keeps its records. Installing
//! needs no more than that, and only naming the packages reads them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::common::error::OrLog;
use crate::common::tree::{FileKind, Tree};

/// All of the host's `/var` that `sudo` is shown.
pub const RECORDS: [&str; 14] = [
    "/var/cache/debconf",
    "/var/lib/alternatives",
    "/var/lib/apt",
    "/var/lib/dnf",
    "/var/lib/dpkg",
    "/var/lib/pacman",
    "/var/lib/pam",
    "/var/lib/rpm",
    "/var/lib/sgml-base",
    "/var/lib/systemd/deb-systemd-helper-enabled",
    "/var/lib/systemd/deb-systemd-user-helper-enabled",
    "/var/lib/ucf",
    "/var/lib/xml-core",
    "/var/lib/zypp",
];

/// Directories that a package manager expects to find, if the host has them. They start empty.
pub const WORK_DIRECTORIES: [&str; 5] = [
    "/var/cache/apt/archives/partial",
    "/var/cache/ldconfig",
    "/var/cache/man",
    "/var/cache/pacman/pkg",
    "/var/log/apt",
];

/// What each package manager rewrites whenever it installs or removes something.
pub const DATABASES: [&str; 5] = [
    "var/lib/dpkg/status",
    "var/lib/rpm/rpmdb.sqlite",
    "usr/lib/sysimage/rpm/rpmdb.sqlite",
    "var/lib/pacman/local",
    "lib/apk/db/installed",
];

const DPKG_LISTS: &str = "var/lib/dpkg/info";

/// The Debian packages that `layers`, topmost first, install or upgrade.
pub fn installed(layers: &[PathBuf]) -> Vec<String> {
    let mut lists = BTreeMap::new();
    for layer in layers
        .iter()
        .filter_map(|layer| Tree::open(layer).or_log("a layer's packages are not listed"))
    {
        let directory = Path::new(DPKG_LISTS);
        for file in layer.names(directory).unwrap_or_default() {
            let Some(name) = file.to_str().and_then(|file| file.strip_suffix(".list")) else {
                continue;
            };
            let node = layer.node(&directory.join(&file)).ok().flatten();
            let is_there = node.is_some_and(|node| node.kind == FileKind::File);
            lists.entry(name.to_owned()).or_insert(is_there);
        }
    }
    lists.retain(|name, is_there| *is_there && is_package_name(name));
    lists.into_keys().collect()
}

/// The names come from a run, and go into a suggested command. A final `-` or `+` is an order to apt.
fn is_package_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.starts_with(is_plain)
        && !name.ends_with('-')
        && name.chars().all(|c| is_plain(c) || "+-.:".contains(c))
}
