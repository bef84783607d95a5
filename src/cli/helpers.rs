//! The processes that safebox starts as fresh copies of itself, each known by its `argv[0]`.

use std::path::PathBuf;

use super::doctor;
use crate::common::{exit, helper};
use crate::{init, limits, overlay, system};

/// The exit status, if this process is a helper.
pub fn run() -> Option<u8> {
    let mut words = std::env::args_os();
    let title = words.next()?;
    if std::path::Path::new(&title).file_name() == Some("sudo".as_ref()) {
        return Some(super::sudo::main());
    }
    if title == helper::SUBREAPER {
        return Some(init::main_without_namespaces());
    }
    let title = title
        .into_string()
        .ok()
        .filter(|it| it.starts_with("safebox-"))?;
    let arguments: Vec<PathBuf> = words.map(PathBuf::from).collect();
    // `ps` would otherwise call it `exe`.
    let _ = rustix::thread::set_name(c"safebox");
    let is_done = match (&*title, &arguments[..]) {
        (helper::INIT, []) => return Some(init::main()),
        (helper::EXEC, _) => {
            let words: Vec<_> = arguments.into_iter().map(PathBuf::into_os_string).collect();
            let (status, error) = init::execute_from_view(&words);
            super::ui::Ui {
                color: super::ui::ColorChoice::Auto,
                silent: false,
            }
            .error(&error);
            return Some(status);
        }
        (helper::LINGER, []) => helper::linger().is_ok(),
        (helper::MIRROR, []) => system::mirror::main().is_ok(),
        (helper::REMOVE_IMAGES, [storage]) => {
            system::images::remove_as_every_owner(storage).is_ok()
        }
        (helper::RELAY, []) => system::exit_status::relay().is_ok(),
        (helper::SIBLING, []) => system::sibling::main().is_ok(),
        (helper::WAIT, []) => system::subordinate::wait().is_ok(),
        (helper::CHGRP, []) => crate::changes::serve_groups().is_ok(),
        (helper::ACP, []) => super::runs::acp::serve().is_ok(),
        (helper::DIAGNOSE, []) => doctor::print_cure().is_ok(),
        (helper::REMOVE, [leftover]) => overlay::remove_leftover(leftover).is_ok(),
        (helper::SYNC, [dir, note]) => overlay::sync_and_clear(dir, note).is_ok(),
        (helper::TIDY_CGROUP, [cgroup, parent]) => {
            limits::tidy_after(cgroup, parent.as_ref()).is_some()
        }
        _ => return None,
    };
    Some(if is_done { 0 } else { exit::ERROR })
}
