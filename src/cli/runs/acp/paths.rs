//! A run with no namespaces has the project at another path than its editor has.

use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use crate::common::channel::{As, RawPath};
use crate::common::dirs::Dirs;
use crate::overlay::{BoxName, CopyPlace, Relocation};
use crate::policy::{Access, Isolation, Origin, Policy};

const FILE_URI: &str = "file://";
const ESCAPED_IN_URI: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

#[derive(Serialize, Deserialize)]
pub struct Moved {
    #[serde(with = "As::<RawPath>")]
    copy: PathBuf,
    /// The host's directories that the run has only in the copy.
    #[serde(with = "As::<Vec<RawPath>>")]
    parts: Vec<PathBuf>,
}

impl Moved {
    /// `None` if the run has the host's paths.
    pub fn of(policy: &Policy, dirs: &Dirs, name: &BoxName) -> Option<Self> {
        let parts = policy.files.iter().filter(|grant| {
            let is_repository = grant.origin == Origin::BuiltIn("repository");
            grant.access == Access::Staged || (is_repository && grant.inside.is_dir())
        });
        (policy.isolation == Isolation::Landlock).then(|| Self {
            copy: CopyPlace::of(dirs, &policy.project, name).tree,
            parts: parts.map(|grant| grant.inside.clone()).collect(),
        })
    }

    /// Rewrites a string in the direction of `Relocation::inward` or `outward`.
    pub fn rewriter(
        &self,
        direction: fn(&Relocation, &[u8]) -> Option<Vec<u8>>,
    ) -> impl Fn(&str) -> Option<String> + use<> {
        let relocation = Relocation::new(&self.copy, self.parts.iter().map(PathBuf::as_path));
        move |text| {
            let uri = text.strip_prefix(FILE_URI);
            let Some(uri) =
                uri.filter(|it| Path::new(it).is_absolute() && !it.contains(char::is_whitespace))
            else {
                return String::from_utf8(direction(&relocation, text.as_bytes())?).ok();
            };
            let (path, rest) = uri.split_at(uri.find(['?', '#']).unwrap_or(uri.len()));
            let path = direction(&relocation, &Vec::from_iter(percent_decode_str(path)))?;
            Some(format!(
                "{FILE_URI}{}{rest}",
                percent_encode(&path, ESCAPED_IN_URI)
            ))
        }
    }
}
