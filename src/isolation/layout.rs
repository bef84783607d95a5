//! A run's view with no mounts: a Landlock rule for each grant, and a private tree of copies,
//! symlinks and generated files in which the run has its project and its HOME. Making the layout
//! changes nothing.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::{self, Display};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::landlock::{Abi, Rights};
use super::plan::{DEVICES, MountPlan, Source};
use super::spelling::Spelling;
use crate::common::error::{Error, Result};
use crate::common::text::show;
use crate::overlay::{CopyPlace, Kept, Part, Relocation};
use crate::policy::view::{entries, system};
use crate::policy::{Access, FileGrant, Origin, Policy, read_small};

/// What each run has for itself, though the runs of a box share a HOME.
const PER_RUN: [&str; 2] = ["/.safebox", "/run/safebox"];

pub enum Placement {
    Directory,
    File(Vec<u8>),
    Symlink(PathBuf),
}

pub struct Layout {
    /// The copy's top, and the directory that lasts for the run.
    tree: CopyPlace,
    run_dir: PathBuf,
    pub parts: Vec<Part>,
    /// By the path that the run would have in a view of mounts.
    placements: BTreeMap<PathBuf, Placement>,
    /// The agents' states: where each is in such a view, and where it really is.
    states: Vec<(PathBuf, PathBuf)>,
    /// Paths that the project keeps, and where.
    pub kept: Vec<(PathBuf, PathBuf)>,
    pub rules: Vec<(PathBuf, Rights)>,
    /// For a directory of the host's. No socket may get from there into one that is the run's own.
    host_writing: Rights,
    moved: Vec<PathBuf>,
    spelling: Spelling,
}

impl Layout {
    /// `staging` has the staged grants alone.
    pub fn of(
        policy: &Policy,
        grants: &[FileGrant],
        (staging, abi): (&MountPlan, Abi),
        (tree, run_dir, kept): (&CopyPlace, &Path, &Kept),
    ) -> Result<Self> {
        let mut layout = Self {
            tree: tree.clone(),
            run_dir: run_dir.to_owned(),
            parts: parts(grants, staging)?,
            placements: BTreeMap::new(),
            states: Vec::new(),
            kept: Vec::new(),
            rules: vec![
                ("/proc".into(), Rights::Read),
                (tree.tree.clone(), Rights::List),
            ],
            host_writing: match abi.guards_devices() {
                true => Rights::Write,
                false => Rights::WriteInPlace,
            },
            moved: Vec::new(),
            spelling: Spelling::of(policy),
        };
        let devices = DEVICES.iter().chain(&["ptmx"]);
        (layout.rules).extend(devices.map(|name| (Path::new("/dev").join(name), Rights::Device)));
        // It is often a symlink into /run.
        let resolver = Path::new("/etc/resolv.conf").canonicalize();
        (layout.rules).extend(resolver.map(|it| (it, Rights::Read)));
        layout.own(layout.temporary());
        layout.move_in(&policy.home);
        for part in layout.parts.clone() {
            layout.moved.push(part.path.clone());
            match part.is_staged {
                true => layout.own(tree.inside(&part.path)),
                false => layout.rules.push((tree.inside(&part.path), Rights::Read)),
            }
        }
        for grant in grants {
            layout.add(grant, grants, policy, kept)?;
        }
        let scratch = &policy.scratch;
        for place in kept.plain_places() {
            if scratch.installs.contains(&place) || scratch.is_other_cache(&place) {
                layout.keep(&place, kept);
            }
        }
        layout.move_in_tool_homes(policy);
        Ok(layout)
    }

    pub fn temporary(&self) -> PathBuf {
        self.run_dir.join("tmp")
    }

    /// A variable's value, or the text of a generated file, with the paths that the run has.
    pub fn relocate(&self, text: &OsStr) -> OsString {
        let relocations = [
            Relocation::new(&self.tree.tree, self.moved.iter().map(PathBuf::as_path)),
            Relocation::new(&self.run_dir, PER_RUN.map(Path::new)),
        ];
        let relocate = |text: Vec<u8>, it: &Relocation| it.inward(&text).unwrap_or(text);
        OsString::from_vec(
            relocations
                .iter()
                .fold(self.spelling.resolve(text), relocate),
        )
    }

    /// The same for an argument, in which only the staged directories move.
    pub fn relocate_argument(&self, word: &OsStr) -> OsString {
        let moved = self.parts.iter().map(|part| &*part.path);
        let word = self.spelling.resolve(word);
        let relocated = Relocation::new(&self.tree.tree, moved).inward(&word);
        OsString::from_vec(relocated.unwrap_or(word))
    }

    /// Each entry to make: a directory that no run can replace, a path beneath it, and what goes
    /// there.
    pub fn entries(&self) -> impl Iterator<Item = (&Path, &Path, Placement)> {
        let is_kept =
            |path: &Path| (self.kept.iter()).any(|(it, _)| path != it && path.starts_with(it));
        let placements = self
            .placements
            .iter()
            .filter(move |(path, _)| !is_kept(path));
        placements.map(|(path, placement)| {
            let mut states = self.states.iter();
            let (top, base) = match states.find(|(it, _)| path != it && path.starts_with(it)) {
                Some((inside, real)) => (&**real, &**inside),
                None if PER_RUN.iter().any(|it| path.starts_with(it)) => {
                    (&*self.run_dir, "/".as_ref())
                }
                None => (&*self.tree.tree, "/".as_ref()),
            };
            let placement = match placement {
                Placement::Directory => Placement::Directory,
                Placement::Symlink(target) => Placement::Symlink(target.clone()),
                Placement::File(text) => {
                    Placement::File(self.relocate(OsStr::from_bytes(text)).into_vec())
                }
            };
            (top, path.strip_prefix(base).unwrap_or(path), placement)
        })
    }

    fn own(&mut self, directory: PathBuf) {
        self.rules.push((directory, Rights::Own));
    }

    /// Gives the run a directory of its own in place of the host's.
    fn move_in(&mut self, directory: &Path) {
        self.moved.push(directory.to_owned());
        self.place(directory, Placement::Directory);
        self.own(self.tree.inside(directory));
    }

    /// Such as a CARGO_HOME outside HOME, beneath which a tool wants to write.
    fn move_in_tool_homes(&mut self, policy: &Policy) {
        for (_, value) in &policy.env {
            let home = Path::new(value);
            let is_moved = self
                .moved
                .iter()
                .any(|it| home.starts_with(it) || it.starts_with(home));
            let holds_cache = self.kept.iter().any(|(place, _)| place.starts_with(home));
            if home.is_absolute() && holds_cache && !is_moved && !system::is_system_directory(home)
            {
                self.moved.push(home.to_owned());
                if !self.kept.iter().any(|(place, _)| place == home) {
                    self.unfold(home, home);
                    self.own(self.tree.inside(home));
                }
            }
        }
    }

    fn keep(&mut self, place: &Path, kept: &Kept) {
        let (real, shared) = (kept.plain(place), kept.shared_plain(place));
        // What is installed in a copy may name the original.
        (self.rules).extend((shared != real).then_some((shared, Rights::Read)));
        self.place(place, Placement::Symlink(real.clone()));
        self.own(real.clone());
        self.kept.push((place.to_owned(), real));
    }

    fn add(
        &mut self,
        grant: &FileGrant,
        all: &[FileGrant],
        policy: &Policy,
        kept: &Kept,
    ) -> Result<()> {
        let (inside, is_built_in) = (&grant.inside, matches!(grant.origin, Origin::BuiltIn(_)));
        let mut around = all
            .iter()
            .filter(|it| inside.starts_with(&it.inside) && it.inside != *inside);
        let writable =
            around.rfind(|it| matches!(it.access, Access::Staged | Access::Write { .. }));
        match writable.filter(|it| it.mirrors_host() || !is_built_in) {
            _ if self.parts.iter().any(|part| part.path == *inside) => return Ok(()),
            Some(outer)
                if !is_built_in && grant.host().is_some() && grant.access != outer.access =>
            {
                let (inner, outer) = (show(inside), show(&outer.inside));
                return Err(needs_namespaces(format!(
                    "{} for {inner}, within the writable {outer},",
                    grant.origin
                )));
            }
            Some(_) => return Ok(()),
            None => {}
        }
        let is_system = system::holds(inside) && !inside.starts_with(&policy.home);
        match &grant.access {
            Access::Read { host } => {
                let concealed = concealed(grant, host, all);
                allow_reading(host, &concealed, &mut self.rules);
            }
            Access::Write { host } if !grant.hidden.is_empty() => {
                let hidden = show(host.join(&grant.hidden[0]));
                return Err(needs_namespaces(format!(
                    "hiding {hidden} in a directory that is written to"
                )));
            }
            Access::Write { host } if is_built_in => {
                self.own(host.clone());
                self.states.push((inside.clone(), host.clone()));
                self.moved.push(inside.clone());
            }
            Access::Write { host } => self.rules.push((host.clone(), self.host_writing)),
            Access::Device { host } => self.rules.push((host.clone(), Rights::Device)),
            Access::Socket { host } => self.rules.push((host.clone(), Rights::Socket)),
            Access::Cache { .. } => {
                self.keep(inside, kept);
                return Ok(());
            }
            Access::Symlink { target } if !is_system && inside.parent() != Some("/".as_ref()) => {
                let target = self.relocate(target.as_os_str()).into();
                self.place(inside, Placement::Symlink(target));
            }
            Access::File { contents } if !inside.starts_with("/etc") => {
                // Tools look for their settings above the copy too, and so find the real HOME's.
                if read_small(inside).is_ok_and(|real| real == *contents) {
                    self.rules
                        .extend(inside.canonicalize().map(|it| (it, Rights::Read)));
                }
                self.place(inside, Placement::File(contents.clone()));
            }
            Access::Directory if !is_system => self.place(inside, Placement::Directory),
            _ => {}
        }
        if let Some(host) = grant.host().filter(|_| !is_system) {
            self.place(inside, Placement::Symlink(host.to_owned()));
        }
        if PER_RUN.iter().any(|it| inside.starts_with(it))
            && !self.rules.iter().any(|(it, _)| *it == self.run_dir)
        {
            self.rules.push((self.run_dir.clone(), Rights::Read));
        }
        Ok(())
    }

    /// A directory of the host's that has something of the run's in it is linked entry by entry.
    fn place(&mut self, path: &Path, placement: Placement) {
        if self.parts.iter().any(|part| path.starts_with(&part.path)) {
            return;
        }
        let is_state = |above: &Path| {
            (self.states.iter().chain(&self.kept)).any(|(inside, _)| inside == above)
        };
        let above: Vec<_> = path
            .ancestors()
            .skip(1)
            .filter(|it| !is_state(it))
            .collect();
        for above in above.into_iter().rev() {
            if let Some(Placement::Symlink(target)) = self.placements.get(above) {
                self.unfold(above, &target.clone());
            }
        }
        let holds_part = self.parts.iter().any(|part| part.path.starts_with(path));
        match placement {
            Placement::Symlink(target) if holds_part => self.unfold(path, &target),
            Placement::Directory if self.placements.contains_key(path) => {}
            placement => drop(self.placements.insert(path.to_owned(), placement)),
        }
    }

    fn unfold(&mut self, directory: &Path, host: &Path) {
        self.placements
            .insert(directory.to_owned(), Placement::Directory);
        for (entry, _) in entries(host) {
            let path = directory.join(entry.file_name().unwrap_or_default());
            let mut later = self.placements.range(path.clone()..);
            match later.next().filter(|(next, _)| next.starts_with(&path)) {
                Some((next, _)) if *next == path => {}
                Some(_) => self.unfold(&path, &entry),
                None => self.place(&path, Placement::Symlink(entry)),
            }
        }
    }
}

pub fn needs_namespaces(what: impl Display) -> Error {
    Error::new(format!("{what} needs user namespaces, and this run has none"))
        .hint("leave it out, or use `--isolation namespaces`; `safebox doctor` says whether that works here")
}

fn parts(grants: &[FileGrant], staging: &MountPlan) -> Result<Vec<Part>> {
    let beneath = |top: &Path, hidden: &[PathBuf]| hidden.iter().map(|it| top.join(it)).collect();
    let mut parts = Vec::new();
    for source in staging.steps.values() {
        if let Source::Overlay { host, patch, .. } = source {
            if !host.is_dir() {
                return Err(needs_namespaces(format!(
                    "staging the single file {}",
                    show(host)
                )));
            }
            parts.push(Part {
                path: host.clone(),
                hidden: beneath(host, &patch.hidden),
                is_staged: true,
            });
        }
    }
    // Git would take the rest of the work tree for deleted, and symlinks to it for changes.
    let repository = grants
        .iter()
        .filter(|it| it.origin == Origin::BuiltIn("repository"));
    parts.extend(
        repository
            .filter(|it| it.inside.is_dir() && matches!(it.access, Access::Read { .. }))
            .map(|grant| Part {
                path: grant.inside.clone(),
                hidden: beneath(&grant.inside, &grant.hidden),
                is_staged: false,
            }),
    );
    parts.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(parts)
}

/// What a mount would hide or cover in a directory that may be read.
fn concealed(grant: &FileGrant, host: &Path, all: &[FileGrant]) -> Vec<PathBuf> {
    let mut concealed: Vec<_> = grant.hidden.iter().map(|it| host.join(it)).collect();
    for inner in all.iter().filter(|it| it.inside != grant.inside) {
        let Ok(rest) = inner.inside.strip_prefix(&grant.inside) else {
            continue;
        };
        let place = host.join(rest);
        match (&inner.access, &inner.origin) {
            // These differ from the host's only to suit a namespace.
            (_, Origin::BuiltIn("network" | "system")) => {}
            (Access::Staged | Access::File { .. } | Access::Write { .. }, _) if !place.exists() => {
            }
            (Access::Staged | Access::File { .. } | Access::Write { .. }, _) => {
                concealed.push(place)
            }
            _ => concealed.extend(inner.hidden.iter().map(|it| place.join(it))),
        }
    }
    concealed
}

/// Landlock cannot take a right away further down, so the way to what is concealed is granted
/// entry by entry.
fn allow_reading(path: &Path, concealed: &[PathBuf], rules: &mut Vec<(PathBuf, Rights)>) {
    if !concealed.iter().any(|it| it.starts_with(path)) {
        return rules.push((path.to_owned(), Rights::Read));
    } else if concealed.iter().any(|it| it == path) {
        return;
    }
    rules.push((path.to_owned(), Rights::List));
    for (entry, kind) in entries(path) {
        if kind.is_dir() || kind.is_file() {
            allow_reading(&entry, concealed, rules);
        }
    }
}

impl Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "work copy:")?;
        for part in &self.parts {
            let label = if part.is_staged { "staged" } else { "read" };
            writeln!(
                f,
                "  {label:<9} {} -> {}",
                show(&part.path),
                show(self.tree.inside(&part.path))
            )?;
            for hidden in &part.hidden {
                writeln!(f, "  {:<9} {}", "hidden", show(hidden))?;
            }
        }
        writeln!(f, "Landlock's rules:")?;
        (self.rules.iter()).try_for_each(|(path, rights)| {
            writeln!(f, "  {:<9} {}", <&str>::from(rights), show(path))
        })
    }
}
