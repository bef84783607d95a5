//! Reporting what runs have installed or left outside the project, and clearing it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Invocation;
use crate::common::error::Result;
use crate::common::text::{quote, show, size, some_of};
use crate::common::tree::Tree;
use crate::overlay::{Kept, SYSTEM_LAYER, StagedBox};
use crate::policy::spelling::abbreviate;
use crate::system::{self, SystemLayer, images};

const MOST_NAMED: usize = 8;
const UNTIL_GC: &str = "kept until `safebox gc`";

/// The notes that `status` ends with.
pub fn notes(invocation: &Invocation, staged: Option<&StagedBox>) -> Vec<String> {
    let Invocation { dirs, cwd, .. } = invocation;
    let kept = Kept::of(dirs, staged.map_or(cwd, StagedBox::project));
    let mut notes = Vec::new();
    let mut tell = |what: &str, runs: &str, fate: &str| {
        if !what.is_empty() {
            notes.push(format!(
                "installed or cached only for later runs with {runs}; {fate}: {what}"
            ));
        }
    };
    let pending = describe(&staged.map(pending_layers).unwrap_or_default(), &dirs.home);
    tell(
        &pending,
        "namespaces",
        "commit keeps and revert drops these",
    );
    let describe_kept = |places: Vec<PathBuf>, stored: fn(&Kept, &Path) -> PathBuf| {
        let layers = places.into_iter().map(|it| (stored(&kept, &it), it));
        describe(&layers.collect::<Vec<_>>(), &dirs.home)
    };
    // A cache that every run adds to is both pending and kept, and is named once.
    let layered = describe_kept(kept.places(), Kept::layer);
    if layered != pending {
        tell(&layered, "namespaces", UNTIL_GC);
    }
    let plain = describe_kept(kept.plain_places(), Kept::plain);
    tell(&plain, "`--isolation landlock`", UNTIL_GC);
    if images::of(dirs, kept.project()).next().is_some() {
        notes.push(
            "container images and volumes are kept with the project until `safebox gc`".into(),
        );
    }
    let saved = kept.saved(&invocation.box_name);
    for (path, stored) in saved.iter().take(MOST_NAMED) {
        let path = abbreviate(path, &dirs.home);
        notes.push(format!(
            "a run left {path}, which is saved as {}",
            quote(stored)
        ));
    }
    let earlier = kept.earlier_saved(&invocation.box_name);
    notes.extend((earlier.iter().take(MOST_NAMED)).map(|it| of_earlier(it, &dirs.home)));
    if saved.len().max(earlier.len()) > MOST_NAMED {
        let place = quote(kept.work(&invocation.box_name));
        notes.push(format!("more is saved in {place}"));
    }
    notes
}

/// What a box has installed or cached since its last commit.
pub fn pending_installs(staged: &StagedBox, home: &Path) -> String {
    match describe(&pending_layers(staged), home) {
        what if what.is_empty() => "what runs installed or cached".into(),
        what => format!("what runs installed or cached ({what})"),
    }
}

fn pending_layers(staged: &StagedBox) -> Vec<(PathBuf, PathBuf)> {
    let places = staged.cached_places().into_iter();
    places.map(|it| (staged.cache_upper(&it), it)).collect()
}

pub fn of_earlier((path, versions): &(PathBuf, PathBuf), home: &Path) -> String {
    let (path, versions) = (abbreviate(path, home), quote(versions));
    format!("earlier versions of {path} are numbered in {versions}")
}

/// For `status --json`.
pub fn packages(invocation: &Invocation, staged: Option<&StagedBox>) -> Vec<String> {
    let kept = Kept::of(
        &invocation.dirs,
        staged.map_or(&invocation.cwd, StagedBox::project),
    );
    SystemLayer::of(&kept, staged).packages()
}

/// The part of `gc` that must come before `gain_access`, which leaves subordinate ids behind.
pub fn gc_images(invocation: &Invocation, without_asking: bool) -> Result<usize> {
    let Invocation { ui, dirs, .. } = invocation;
    let (stores, mut removed) = (images::each(dirs), 0);
    let what = "runs with `--containers` have left images, containers and volumes";
    if stores.is_empty() {
    } else if without_asking || ui.confirm(format!("{what}. Remove them?")) {
        for store in stores {
            removed += usize::from(images::remove(&store)?);
        }
    } else {
        ui.note(format!("{what}; `safebox gc --yes` removes them"));
    }
    Ok(removed)
}

/// `the programs ruff, tsc; ~/.cache/uv`, from each layer and its place.
fn describe(layers: &[(PathBuf, PathBuf)], home: &Path) -> String {
    let (mut programs, mut places) = (BTreeSet::new(), BTreeSet::new());
    let mut by_sudo = None;
    for (layer, place) in layers {
        if place == SYSTEM_LAYER {
            let packages = system::installed_packages(std::slice::from_ref(layer));
            by_sudo = Some(match packages.is_empty() {
                true => "system files, by sudo".to_owned(),
                false => format!("the packages {}", packages.join(", ")),
            });
            continue;
        }
        let bin = Path::new(if place.ends_with("bin") { "" } else { "bin" });
        let names = Tree::open(layer).ok().and_then(|it| it.names(bin).ok());
        match names.filter(|names| !names.is_empty()) {
            Some(names) => programs.extend(names.iter().map(show)),
            None => drop(places.insert(abbreviate(place, home))),
        }
    }
    let lists = [programs, places].into_iter().filter(|it| !it.is_empty());
    (by_sudo.into_iter().chain(lists.map(some_names)))
        .collect::<Vec<_>>()
        .join("; ")
}

fn some_names(names: BTreeSet<String>) -> String {
    some_of(names.into_iter(), MOST_NAMED)
}

/// Returns how many projects' installations went, and their size. Saved work goes only with its
/// project.
pub fn gc(invocation: &Invocation, without_asking: bool) -> Result<(usize, u64)> {
    let Invocation { ui, dirs, .. } = invocation;
    let (mut projects, mut freed) = (0, 0);
    for kept in Kept::each(dirs) {
        let project = show(kept.project());
        let is_gone = kept.project().try_exists().is_ok_and(|exists| !exists);
        let (doomed, what) = match is_gone {
            true => (vec![kept.dir().to_owned()], "installed or saved"),
            false => (kept.installs(), "installed"),
        };
        let is_in_use = || -> Result<bool> {
            let mut boxes = StagedBox::each(dirs)?.flatten();
            Ok(boxes.any(|it| it.project() == kept.project() && it.is_live()))
        };
        if doomed.is_empty() || is_in_use()? {
            continue;
        }
        let bytes = doomed.iter().map(|path| bytes_in(path)).sum();
        let what = format!("{project} keeps {} that its runs {what}", size(bytes));
        if !without_asking && !ui.confirm(format!("{what}. Remove that?")) {
            ui.note(format!("{what}; `safebox gc --yes` removes that"));
        } else if !is_in_use()? {
            match is_gone {
                true => kept.remove_all()?,
                false => kept.remove_installs()?,
            }
            (projects, freed) = (projects + 1, freed + bytes);
        }
    }
    Ok((projects, freed))
}

fn bytes_in(tree: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(tree).into_iter().flatten();
    entries
        .filter_map(|it| Some(it.metadata().ok()?.len()))
        .sum()
}
