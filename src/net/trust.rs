//! The certificate authorities that the host trusts, and how a run finds them.

use crate::common::error::OrAbsent;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use memchr::memmem;

/// Each names a file of certificates, for OpenSSL, curl, Python, git, Node and so on.
const FILE_VARIABLES: [&str; 11] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "DENO_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "NIX_SSL_CERT_FILE",
    "CODEX_CA_CERTIFICATE",
];
const DIRECTORY_VARIABLE: &str = "SSL_CERT_DIR";
const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// Where a system with no bundle has a file for each authority.
const SYSTEM_DIRECTORIES: [&str; 2] = ["/etc/ssl/certs", "/etc/pki/tls/certs"];
/// Every run sees these, so what lies here needs no copy.
const VISIBLE: [&str; 4] = ["/etc/ssl/certs", "/etc/pki/ca-trust", "/usr", "/nix/store"];
const INSIDE: &str = "/run/safebox";
const MAX_FILE_SIZE: u64 = 8 << 20;

/// Files to generate inside the run, and the variables that lead to them.
#[derive(Default)]
pub struct Trust {
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub variables: Vec<(OsString, OsString)>,
}

impl Trust {
    /// Each variable that is set on the host leads to the same certificates inside.
    pub fn as_on_host() -> Self {
        let mut trust = Self::default();
        let mut copies: Vec<(PathBuf, PathBuf)> = Vec::new();
        for (variable, host) in files_on_host() {
            let known = copies.iter().find(|(source, _)| *source == host);
            let inside = known.map(|(_, copy)| copy.clone()).unwrap_or_else(|| {
                trust.expose(&host, &format!("ca-{}.pem", copies.len()), |copy| {
                    vec![(copy.to_owned(), certificates_in(&host))]
                })
            });
            trust
                .variables
                .push((variable.into(), inside.clone().into()));
            copies.push((host, inside));
        }
        let directories: Vec<PathBuf> = (directories_on_host().iter().enumerate())
            .map(|(number, host)| {
                trust.expose(host, &format!("ca-{number}.d"), |copy| {
                    let copy_of = |file: PathBuf| {
                        Some((copy.join(file.file_name()?), certificates_in(&file)))
                    };
                    files_in(host).filter_map(copy_of).collect()
                })
            })
            .collect();
        if let Some(joined) = std::env::join_paths(directories)
            .ok()
            .filter(|it| !it.is_empty())
        {
            trust.variables.push((DIRECTORY_VARIABLE.into(), joined));
        }
        trust
    }

    /// Every variable leads to one bundle. They beat the tools' own settings, so it also has the
    /// authorities that those name.
    pub fn in_bundle(mut bundle: Vec<u8>, of_settings: &[PathBuf]) -> Self {
        bundle.extend(of_settings.iter().flat_map(|it| certificates_in(it)));
        let path = Path::new(INSIDE).join("ca-bundle.pem");
        Self {
            variables: (FILE_VARIABLES.map(|name| (name.into(), path.clone().into()))).to_vec(),
            files: vec![(path, bundle)],
        }
    }

    /// Where the run finds `host`: in place, or as the files that `copy` makes.
    fn expose(
        &mut self,
        host: &Path,
        name: &str,
        copy: impl FnOnce(&Path) -> Vec<(PathBuf, Vec<u8>)>,
    ) -> PathBuf {
        let real = host.canonicalize().unwrap_or_default();
        if VISIBLE.iter().any(|visible| real.starts_with(visible)) {
            return real;
        }
        let inside = Path::new(INSIDE).join(name);
        self.files.extend(copy(&inside));
        inside
    }
}

/// Every authority that some program on the host would trust, as PEM.
pub fn host_bundle() -> Vec<u8> {
    let system = (SYSTEM_BUNDLES.iter().map(PathBuf::from)).find(|path| path.exists());
    let mut files: Vec<PathBuf> = match system {
        Some(bundle) => vec![bundle],
        None => (SYSTEM_DIRECTORIES.iter())
            .flat_map(|it| files_in(it.as_ref()))
            .collect(),
    };
    files.extend(files_on_host().map(|(_, path)| path));
    for directory in directories_on_host() {
        if directory != Path::new(VISIBLE[0]) {
            files.extend(files_in(&directory));
        }
    }
    files.sort();
    files.dedup();
    let mut each = files.iter().map(|it| certificates_in(it));
    let mut bundle = each.next().unwrap_or_default();
    each.for_each(|more| bundle.extend(more));
    bundle
}

fn files_on_host() -> impl Iterator<Item = (&'static str, PathBuf)> {
    (FILE_VARIABLES.into_iter()).filter_map(|name| {
        Some((
            name,
            std::env::var_os(name).filter(|it| !it.is_empty())?.into(),
        ))
    })
}

fn directories_on_host() -> Vec<PathBuf> {
    let list = std::env::var_os(DIRECTORY_VARIABLE).unwrap_or_default();
    (std::env::split_paths(&list).filter(|path| path.is_absolute())).collect()
}

fn files_in(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

/// The certificates alone: such a file may hold a private key as well.
fn certificates_in(path: &Path) -> Vec<u8> {
    const END: &[u8] = b"-----END CERTIFICATE-----";
    let is_bundle = fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() <= MAX_FILE_SIZE);
    let text = (is_bundle.then(|| fs::read(path).or_absent(path)).flatten()).unwrap_or_default();
    let (mut certificates, mut start) = (Vec::with_capacity(text.len()), 0);
    let begin = memmem::FinderRev::new("-----BEGIN ");
    for end in memmem::find_iter(&text, END) {
        if let Some(offset) = begin.rfind(&text[start..end]) {
            certificates.extend(&text[start + offset..end + END.len()]);
            certificates.push(b'\n');
        }
        start = end;
    }
    certificates
}
