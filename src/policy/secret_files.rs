//! Telling from a file's name or contents that it may hold a secret.

use std::path::Path;

use super::credentials::{holds_credential, tokens_in};
use super::read_small;

const WORDS: [&str; 7] = [
    "secret",
    "secrets",
    "credential",
    "credentials",
    "password",
    "passwords",
    "token",
];
/// Harmless in a longer name, as in `visitor-keys.json`.
const WEAK_WORDS: [&str; 4] = ["env", "tokens", "key", "keys"];
#[rustfmt::skip]
const KINDS: [&str; 11] = [
    "env", "key", "p12", "pfx", "jks", "ppk", "kdbx", "keystore", "keyring", "tfstate", "tfvars",
];
#[rustfmt::skip]
const BEGINNINGS: [&str; 15] = [
    ".env", ".ssh", ".aws", ".gnupg", ".netrc", ".npmrc", ".pypirc", ".pgpass", "id_rsa", "id_dsa",
    "id_ecdsa", "id_ed25519", "kubeconfig", "api_key", "api-key",
];
const SHELL: [&str; 4] = ["sh", "bash", "zsh", "fish"];
const PROSE: [&str; 4] = ["md", "mdx", "mdc", "rst"];
#[rustfmt::skip]
const CODE: [&str; 45] = [
    "py", "pyi", "pyc", "pyx", "pxd", "typed", "js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx",
    "map", "node", "wasm", "rb", "rbs", "erb", "ri", "gem", "gemspec", "pl", "pm", "pod", "lua",
    "php", "go", "rs", "c", "h", "cc", "cpp", "hpp", "cmake", "pc", "a", "so", "java", "class",
    "jar", "html", "css", "svg",
];
/// The dotted names that libraries and skills need, or have many of.
#[rustfmt::skip]
const HARMLESS_DOTTED: [&str; 27] = [
    ".libs", ".dylibs", ".bin", ".pnpm", ".store", ".prisma", ".venv", ".packlist",
    ".package-lock.json", ".modules.yaml", ".python-version", ".system", ".claude-plugin",
    ".codex-plugin", ".gitignore", ".gitattributes", ".gitkeep", ".github", ".keep", ".npmignore",
    ".editorconfig", ".nycrc", ".travis.yml", ".rspec", ".yardopts", ".DS_Store", ".ruff_cache",
];
/// How the names of linters' settings begin.
const LINTERS: [&str; 5] = [".eslint", ".prettier", ".jshint", ".rubocop", ".clang-"];

fn name_of(path: &Path) -> String {
    (path.file_name().unwrap_or_default().to_string_lossy()).to_lowercase()
}

fn split(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or((name, ""))
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(['.', '-', '_', '~'])
}

fn is_word(word: &str) -> bool {
    WORDS.contains(&word) || WEAK_WORDS.contains(&word)
}

/// Code has many a `token.py` and `key.h`, so its name says little.
fn is_code(name: &str) -> bool {
    let kinds = [&CODE[..], &SHELL, &PROSE];
    kinds.iter().any(|it| it.contains(&split(name).1))
        || name.contains(".so.")
        || name == "package.json"
}

pub fn has_secret_name(file: &Path) -> bool {
    let name = name_of(file);
    let (stem, extension) = split(&name);
    if is_code(&name) {
        // `block-secrets.sh` is a script, and `secrets.sh` is what a script reads them from.
        return name.starts_with(".env") || SHELL.contains(&extension) && words(stem).all(is_word);
    }
    BEGINNINGS.iter().any(|it| name.starts_with(it))
        || name.split('.').skip(1).any(|it| KINDS.contains(&it))
        || words(&name).any(|it| WORDS.contains(&it))
        || WEAK_WORDS.contains(&stem)
}

/// For what merely lies in a directory that a run gets. `within` is relative to that. Programs
/// keep logins under too many dotted names to list, so any that is not known counts.
pub fn is_secret_in_tree(within: &Path, is_directory: bool) -> bool {
    let name = within.file_name().unwrap_or_default().to_string_lossy();
    let is_known =
        || HARMLESS_DOTTED.contains(&&*name) || LINTERS.iter().any(|it| name.starts_with(it));
    if name.starts_with('.') && !is_known() {
        return true;
    }
    // A package can be named `secrets` too, so its code stays.
    let is_among_secrets = || {
        let mut above = within.ancestors().skip(1);
        above.any(|it| WORDS.contains(&&*name_of(it))) && !is_code(&name_of(within))
    };
    !is_directory && (has_secret_name(within) || is_among_secrets())
}

/// For a file that a setting names, which could be anything of the user's.
pub fn looks_secret(file: &Path) -> bool {
    const RUN_OR_IMPORTED: [&str; 8] = ["sh", "py", "js", "mjs", "cjs", "ts", "rb", "md"];
    let name = name_of(file);
    let is_code = RUN_OR_IMPORTED.contains(&split(&name).1);
    let by_name = match is_code {
        true => is_word(split(&name).0.trim_start_matches('.')),
        false => words(&name).any(|it| is_word(it) || KINDS.contains(&it)),
    };
    let by_contents = |bytes: Vec<u8>| {
        let data = str::from_utf8(&bytes).ok().filter(|_| !is_code);
        holds_secret(file, &bytes)
            || data.is_some_and(|it| pem_blocks(it).next().is_none() && holds_credential(it))
    };
    by_name || has_secret_name(file) || read_small(file).is_ok_and(by_contents)
}

/// Code speaks of tokens and passwords without holding any, and prose gives examples.
pub fn holds_secret(file: &Path, bytes: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(bytes) else {
        return false;
    };
    let name = name_of(file);
    // A certificate is random letters, which may begin as a token does.
    let is_pem = !is_code(&name) && pem_blocks(text).next().is_some();
    pem_blocks(text).any(|line| line.contains("PRIVATE KEY"))
        || !is_pem && tokens_in(text).next().is_some()
        || !PROSE.contains(&split(&name).1) && text.lines().any(assigns_secret)
}

fn pem_blocks(text: &str) -> impl Iterator<Item = &str> {
    (text.lines().map(str::trim)).filter(|line| line.starts_with("-----BEGIN "))
}

/// `export DB_PASSWORD=hunter2` or `API_KEY = "abcd"`, but not a value that is looked up.
fn assigns_secret(line: &str) -> bool {
    #[rustfmt::skip]
    const ENDINGS: [&str; 11] = [
        "PASSWORD", "PASSWD", "PASSPHRASE", "_PASS", "_PWD", "SECRET", "TOKEN", "API_KEY",
        "ACCESS_KEY", "SECRET_KEY", "PRIVATE_KEY",
    ];
    line.match_indices('=').any(|(at, _)| {
        let (name, rest) = (line[..at].trim_end(), &line[at + 1..]);
        if !ENDINGS.iter().any(|it| name.ends_with(it)) {
            return false;
        }
        let value = match rest.trim_start().strip_prefix(['"', '\'']) {
            Some(quoted) => quoted.split(['"', '\'']).next(),
            None => rest.split([' ', '\t', ';']).next(),
        };
        value.is_some_and(|it| {
            it.len() >= 4
                && !it.starts_with(['/', '~', '<', '=', '.'])
                && !it.contains(['$', '`', '(', '[', '{'])
        })
    })
}
