//! Places that are known to hold credentials. Only a grant that names one exposes it.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::Access;

use super::resolve::{Resolver, is_within};
use crate::policy::spelling::well_known;

const OF_THE_USER: &[&str] = &[
    // Keys and passwords
    "~/.ssh",
    "~/.gnupg",
    "~/.pki",
    "~/.password-store",
    "~/.netrc",
    "~/.env",
    "~/.Xauthority",
    "$GNUPGHOME",
    "$XDG_DATA_HOME/keyrings",
    "$XDG_DATA_HOME/kwalletd",
    "$XDG_CONFIG_HOME/op",
    "$XDG_CONFIG_HOME/sops",
    // Clouds and databases
    "~/.aws",
    "~/.azure",
    "~/.kube",
    "~/.docker/config.json",
    "~/.terraform.d/credentials.tfrc.json",
    "~/.vault-token",
    "~/.pgpass",
    "~/.my.cnf",
    "$XDG_CONFIG_HOME/gcloud",
    "$XDG_CONFIG_HOME/rclone",
    "$XDG_CONFIG_HOME/containers/auth.json",
    // Code hosts and package registries
    "~/.git-credentials",
    "~/.npmrc",
    "~/.yarnrc.yml",
    "~/.pypirc",
    "~/.gem/credentials",
    "~/.cargo/credentials",
    "~/.cargo/credentials.toml",
    "~/.m2/settings.xml",
    "~/.gradle/gradle.properties",
    "$CARGO_HOME/credentials",
    "$CARGO_HOME/credentials.toml",
    "$XDG_CONFIG_HOME/git/credentials",
    "$XDG_CONFIG_HOME/gh",
    "$XDG_CONFIG_HOME/glab-cli",
    "$XDG_CONFIG_HOME/pypoetry/auth.toml",
    "$XDG_DATA_HOME/uv/credentials",
    "$XDG_CACHE_HOME/huggingface/token",
    // Shell history, browsers and mail
    "~/.bash_history",
    "~/.zsh_history",
    "~/.mozilla",
    "~/.thunderbird",
    "~/snap/firefox",
    "~/snap/chromium",
    "$XDG_DATA_HOME/fish/fish_history",
    "$XDG_CONFIG_HOME/google-chrome",
    "$XDG_CONFIG_HOME/chromium",
    "$XDG_CONFIG_HOME/BraveSoftware",
    "$XDG_CONFIG_HOME/microsoft-edge",
    // Agents' logins
    "~/.claude.json",
    "~/.claude/.credentials.json",
    "~/.codex/auth.json",
    "~/.gemini/oauth_creds.json",
    "~/.gemini/antigravity-cli/antigravity-oauth-token",
    "~/.aider/oauth-keys.env",
    "~/.cline/data/settings/providers.json",
    "~/.copilot/config.json",
    "~/.pi/agent/auth.json",
    "~/.plandex-home-v2/auth.json",
    "$XDG_CONFIG_HOME/cursor/auth.json",
    "$XDG_CONFIG_HOME/github-copilot",
    "$XDG_CONFIG_HOME/goose/secrets.yaml",
    "$XDG_DATA_HOME/amp/secrets.json",
    "$XDG_DATA_HOME/kilo/auth.json",
    "$XDG_DATA_HOME/opencode/auth.json",
];

/// Hidden only from a user who could read them, since hiding anything in /etc costs a mount.
const OF_SOME_GROUPS: &[&str] = &["/etc/shadow", "/etc/gshadow", "/etc/ssl/private"];

const OF_ROOT: &[&str] = &[
    "/etc/shadow-",
    "/etc/gshadow-",
    "/etc/security/opasswd",
    "/etc/sudoers",
    "/etc/sudoers.d",
    "/etc/krb5.keytab",
    "/etc/pki/tls/private",
    "/etc/letsencrypt",
    "/etc/wireguard",
    "/etc/credstore",
    "/etc/kubernetes",
    "/etc/apt/auth.conf",
    "/etc/NetworkManager/system-connections",
    "/etc/ssh/ssh_host_rsa_key",
    "/etc/ssh/ssh_host_ecdsa_key",
    "/etc/ssh/ssh_host_ed25519_key",
];

#[derive(Clone, Debug)]
pub struct Secrets {
    home: PathBuf,
    /// The usual paths, worked out when first asked for.
    names: OnceLock<Vec<PathBuf>>,
    /// What is there, free of symlinks: each secret, and the link that stands for it.
    present: Vec<PathBuf>,
}

impl Secrets {
    pub fn locate(home: &Path, resolver: &mut Resolver) -> Self {
        let is_root = rustix::process::geteuid().is_root();
        let is_readable = |path: &&&str| rustix::fs::access(**path, Access::READ_OK).is_ok();
        let names = (OF_THE_USER.iter())
            .chain(OF_SOME_GROUPS.iter().filter(is_readable))
            .chain(OF_ROOT.iter().filter(|_| is_root));
        let mut present = Vec::new();
        for name in names.filter_map(|written| well_known(home, written)) {
            let Some(found) = resolver
                .follow_to_hide(&name)
                .filter(|it| it.kind.is_some())
            else {
                continue;
            };
            let links = found.links.into_iter().map(|link| link.path);
            present.extend(links.filter(|link| link.file_name() == name.file_name()));
            // History is often switched off by a link to /dev/null.
            if !is_within(&found.path, "/dev".as_ref()) && !is_within(home, &found.path) {
                present.push(found.path);
            }
        }
        Self {
            home: home.to_owned(),
            names: OnceLock::new(),
            present,
        }
    }

    pub fn present(&self) -> &[PathBuf] {
        &self.present
    }

    /// Whether a resolved path that exists is a secret, or is inside one.
    pub fn include(&self, path: &Path) -> bool {
        self.present.iter().any(|secret| is_within(path, secret))
    }

    /// Where the user's secrets would be, whether or not they exist yet.
    pub fn names(&self) -> &[PathBuf] {
        let expand = |written: &&str| well_known(&self.home, written);
        self.names
            .get_or_init(|| OF_THE_USER.iter().filter_map(expand).collect())
    }

    /// The secret that any path spells out.
    pub fn named_by(&self, path: &Path) -> Option<&Path> {
        let mut known = self
            .present
            .iter()
            .chain(self.names())
            .map(PathBuf::as_path);
        known.find(|secret| is_within(path, secret))
    }
}
