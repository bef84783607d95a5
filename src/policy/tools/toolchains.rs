//! Where toolchains keep their programs, caches and settings.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::scrub;
use crate::policy::spelling::first_known;
use crate::policy::view::View;

/// Read-only. Programs on PATH find these at run time, so no symlink gives them away.
const INSTALLS: &[&str] = &[
    "$CARGO_HOME/bin or ~/.cargo/bin",
    "$RUSTUP_HOME or ~/.rustup",
    "$NVM_DIR/versions or ~/.nvm/versions",
    "$FNM_DIR/node-versions or $XDG_DATA_HOME/fnm/node-versions",
    "$VOLTA_HOME or ~/.volta",
    "$PNPM_HOME/global or $XDG_DATA_HOME/pnpm/global",
    "$PYENV_ROOT or ~/.pyenv",
    "$UV_PYTHON_INSTALL_DIR or $XDG_DATA_HOME/uv/python",
    "$UV_TOOL_DIR or $XDG_DATA_HOME/uv/tools",
    "$PIPX_HOME/venvs or $XDG_DATA_HOME/pipx/venvs",
    "$PIPX_HOME/shared or $XDG_DATA_HOME/pipx/shared",
    "~/.local/pipx",
    "$MISE_DATA_DIR or $XDG_DATA_HOME/mise",
    "$XDG_STATE_HOME/mise/trusted-configs",
    "$ASDF_DATA_DIR or ~/.asdf",
    "~/.tool-versions",
    "$RBENV_ROOT or ~/.rbenv",
    "$SDKMAN_DIR/candidates or ~/.sdkman/candidates",
    "$GOROOT",
    "$JAVA_HOME",
    "$XDG_CACHE_HOME/ms-playwright",
    "/home/linuxbrew/.linuxbrew",
];

const UV_CACHE: &str = "$UV_CACHE_DIR or $XDG_CACHE_HOME/uv";

/// Each is the narrowest directory that holds the cache, since tokens lie beside many of them.
const CACHES: &[&str] = &[
    "$CARGO_HOME/registry or ~/.cargo/registry",
    "$CARGO_HOME/git or ~/.cargo/git",
    "$npm_config_cache/_cacache or $NPM_CONFIG_CACHE/_cacache or ~/.npm/_cacache",
    "$npm_config_cache/_npx or $NPM_CONFIG_CACHE/_npx or ~/.npm/_npx",
    "$PNPM_HOME/store or $XDG_DATA_HOME/pnpm/store",
    "$XDG_CACHE_HOME/node/corepack",
    "$XDG_CACHE_HOME/node-gyp",
    "$XDG_CACHE_HOME/yarn",
    "~/.yarn/berry/cache",
    "$BUN_INSTALL/install/cache or ~/.bun/install/cache",
    "$DENO_DIR or $XDG_CACHE_HOME/deno",
    "$PIP_CACHE_DIR or $XDG_CACHE_HOME/pip",
    "$XDG_CACHE_HOME/pypoetry",
    "$XDG_CACHE_HOME/pre-commit",
    "$GOMODCACHE or $GOPATH/pkg or ~/go/pkg",
    "$GOCACHE or $XDG_CACHE_HOME/go-build",
    "~/.m2/repository",
    "$GRADLE_USER_HOME/caches or ~/.gradle/caches",
    "$GRADLE_USER_HOME/wrapper or ~/.gradle/wrapper",
    "~/.nuget/packages",
    "$XDG_CACHE_HOME/ccache",
];

/// The run gets a copy of each, without its credentials.
const SETTINGS: &[&str] = &[
    "$CARGO_HOME/config.toml or ~/.cargo/config.toml",
    "~/.npmrc",
    "$XDG_CONFIG_HOME/pip/pip.conf",
    "~/.pip/pip.conf",
    "$XDG_CONFIG_HOME/uv/uv.toml",
    "$XDG_CONFIG_HOME/go/env",
    "$XDG_CONFIG_HOME/mise/config.toml",
];

pub fn settings_files(home: &Path) -> impl Iterator<Item = PathBuf> {
    SETTINGS
        .iter()
        .filter_map(|written| first_known(home, written))
}

/// Returns the variables that make the tools work well with what was offered.
pub fn offer_toolchains(view: &mut View) -> Vec<(&'static str, OsString)> {
    let home = &view.dirs.home;
    for path in INSTALLS
        .iter()
        .filter_map(|written| first_known(home, written))
    {
        view.offer_read(&path, "toolchain");
    }
    for path in CACHES
        .iter()
        .filter_map(|written| first_known(home, written))
    {
        view.offer_cache(&path, "cache");
    }
    for path in settings_files(home) {
        if let Some(text) = view.read_settings(&path) {
            view.generate(&path, scrub::settings(&path, &text), "tool settings");
        }
    }
    // The cache and the project are different mounts, and uv warns when it cannot hard-link.
    let has_uv = first_known(home, UV_CACHE).is_some_and(|path| view.offer_cache(&path, "cache"));
    has_uv
        .then(|| ("UV_LINK_MODE", "copy".into()))
        .into_iter()
        .collect()
}
