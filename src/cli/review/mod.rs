//! Showing a plan to a person or a script, and letting a person choose from it.
//!
//! Nothing here changes the host or the box, and nothing that waits for a person holds a lock.

mod brief;
mod canvas;
mod commits;
mod counts;
mod describe;
mod diff;
mod file;
mod git_advice;
mod json;
mod lines;
mod new_directories;
mod outline;
mod output;
mod paint;
mod patch;
mod pick;
mod repository;
mod screen;
mod stat;
mod status;
mod summary;
mod words;

pub use brief::{ChangeLine, change_lines};
pub use commits::{commits_json, diff_commits};
pub use counts::{count_lines, files_of, with_lines};
pub use diff::{DiffOptions, diff};
pub use file::print_file;
pub use git_advice::{branch_hint, some_names, warn_of_commits};
pub use json::{change_json, print_json, print_value};
pub use outline::Scope;
pub use output::trusted_search_path;
pub use pick::pick_hunks;
pub use screen::{Choice, History, Verdict, choose, choose_step, require_terminal};
pub use status::{list, list_refs, print_no_changes, print_status, warn_of_full_store};
pub use summary::summarize_run;
