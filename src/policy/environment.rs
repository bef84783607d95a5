//! The variables that a run gets: an allow-list, and then the rules.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::Origin;
use super::credentials::without_passwords;
use super::setting::{Rule, Setting};

/// Say who the user is, what the terminal can do and where tools live. None holds a secret.
#[rustfmt::skip]
const PASSED: &[&str] = &[
    "PATH", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "LC_*", "TZ", "TZDIR", "CI",
    "TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "TERMINFO", "TERMINFO_DIRS", "COLORTERM",
    "COLORFGBG", "NO_COLOR", "FORCE_COLOR", "CLICOLOR", "CLICOLOR_FORCE", "LS_COLORS",
    "EDITOR", "VISUAL", "PAGER", "LESS", "MANPATH", "SOURCE_DATE_EPOCH",
    "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_DATA_DIRS",
    "GIT_AUTHOR_*", "GIT_COMMITTER_*", "GIT_EDITOR", "GIT_PAGER", "GIT_CONFIG_NOSYSTEM", "EMAIL",
    "CC", "CXX", "AR", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CPATH", "LIBRARY_PATH",
    "LD_LIBRARY_PATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH",
    "CARGO_HOME", "CARGO_BUILD_JOBS", "CARGO_NET_OFFLINE", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN",
    "RUSTFLAGS", "RUST_BACKTRACE", "RUST_LOG",
    "NVM_DIR", "NVM_BIN", "FNM_DIR", "VOLTA_HOME", "PNPM_HOME", "BUN_INSTALL", "DENO_DIR",
    "NODE_ENV", "NODE_PATH", "NPM_CONFIG_CACHE", "NPM_CONFIG_PREFIX", "NPM_CONFIG_REGISTRY",
    "npm_config_cache", "npm_config_prefix", "npm_config_registry",
    "PYENV_ROOT", "PYENV_VERSION", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PIPX_HOME",
    "PIP_CACHE_DIR", "PIP_INDEX_URL", "UV_CACHE_DIR", "UV_DEFAULT_INDEX", "UV_INDEX_URL",
    "UV_OFFLINE", "UV_PYTHON", "UV_PYTHON_INSTALL_DIR", "UV_TOOL_DIR",
    "GOROOT", "GOPATH", "GOBIN", "GOCACHE", "GOMODCACHE", "GOFLAGS", "GOPROXY", "GOPRIVATE",
    "GOTOOLCHAIN", "JAVA_HOME", "GRADLE_USER_HOME", "SDKMAN_DIR", "GEM_HOME", "GEM_PATH",
    "RBENV_ROOT", "RBENV_VERSION", "ASDF_DIR", "ASDF_DATA_DIR", "MISE_DATA_DIR", "DOTNET_ROOT",
    "NIX_PROFILES", "NIX_LD", "NIX_LD_LIBRARY_PATH", "NIX_CC*", "NIX_BINTOOLS*", "NIX_CFLAGS_*",
    "NIX_LDFLAGS*", "LOCALE_ARCHIVE*",
    "CUDA_HOME", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES",
];

/// Would name something that is not there, or replace what safebox generates.
const NOT_KEPT: &[&str] = &["TMPDIR", "TMP", "TEMP", "OLDPWD", "GIT_CONFIG_GLOBAL"];

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// `defaults` are safebox's own settings, which only a rule overrides.
pub fn compose(
    rules: &[Rule],
    home: &Path,
    cwd: &Path,
    defaults: Vec<(&str, OsString)>,
) -> Vec<(OsString, OsString)> {
    let keeps_all = rules.iter().rev().find_map(|rule| match rule.setting {
        Setting::KeepEnvironment(keeps) => Some(keeps),
        _ => None,
    });
    let host: Vec<_> = std::env::vars_os().collect();
    let mut inside = BTreeMap::from([("PATH".into(), DEFAULT_PATH.into())]);
    for (name, value) in &host {
        if keeps_all == Some(true) {
            inside.extend((!is_among(name, NOT_KEPT)).then(|| (name.clone(), value.clone())));
        } else if is_among(name, PASSED) {
            let cleaned = value.to_str().map(without_passwords);
            inside.insert(
                name.clone(),
                cleaned.map_or_else(|| value.clone(), |text| (*text).into()),
            );
        }
    }
    let own = [
        ("HOME", home.into()),
        ("PWD", cwd.into()),
        ("SAFEBOX", "1".into()),
    ];
    inside.extend(
        own.into_iter()
            .chain(defaults)
            .map(|(name, value)| (name.into(), value)),
    );
    for rule in rules {
        match &rule.setting {
            Setting::PassVariable(pattern) => {
                inside.extend(
                    host.iter()
                        .filter(|(name, _)| matches(pattern, name))
                        .cloned(),
                );
            }
            Setting::SetVariable(name, value) => drop(inside.insert(name.into(), value.clone())),
            _ => {}
        }
    }
    for rule in rules {
        match &rule.setting {
            Setting::DenyVariable(pattern) => inside.retain(|name, _| !matches(pattern, name)),
            Setting::Secret(secret) => drop(inside.remove(OsStr::new(&secret.variable))),
            _ => {}
        }
    }
    inside.into_iter().collect()
}

/// Whether one of the user's own rules gives the run this variable's real value.
pub fn is_passed_by_name(rules: &[Rule], variable: &str) -> bool {
    let by_user = rules
        .iter()
        .filter(|rule| !matches!(rule.origin, Origin::Profile(_)));
    by_user.map(|rule| &rule.setting).any(|setting| {
        matches!(setting, Setting::PassVariable(name) | Setting::SetVariable(name, _) if name == variable)
    })
}

pub fn matches(pattern: &str, name: &OsStr) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => name.as_encoded_bytes().starts_with(prefix.as_bytes()),
        None => name == pattern,
    }
}

fn is_among(name: &OsStr, patterns: &[&str]) -> bool {
    patterns.iter().any(|pattern| matches(pattern, name))
}
