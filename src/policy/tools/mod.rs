//! What a run gets by default, so that the user's own tools work in it.

mod command_line;
mod git_config;
mod gpu;
mod libraries;
mod named;
mod programs;
mod repository;
mod scrub;
pub mod search_path;
mod signing;
mod ssh;
mod toolchains;

pub use command_line::paths_in;
pub use git_config::offer_git_settings;
pub use gpu::grant_gpus;
pub use libraries::{offer_libraries, secrets_in};
pub use named::{bring_file, harmless_file};
pub use programs::offer_programs;
pub use repository::{find_repository, offer_repository, warn_of_tracked};
pub use ssh::SshAgent;
pub use toolchains::{Scratch, offer_toolchains, settings_files, toolchain_files};
