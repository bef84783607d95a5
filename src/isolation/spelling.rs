//! The project as the user's shell spells it. Through a symlink, that leads past a work copy.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::overlay::Relocation;
use crate::policy::Policy;

/// The spelt path and the real one, if they differ.
pub struct Spelling(Option<(PathBuf, PathBuf)>);

impl Spelling {
    pub fn of(policy: &Policy) -> Self {
        let pwd = policy.env.iter().find(|(name, _)| name == "PWD");
        let pwd = pwd.map(|(_, value)| Path::new(value));
        let within_project = |spelt: &Path| {
            let real = spelt.canonicalize().ok()?;
            (real.starts_with(&policy.project)).then(|| (spelt.to_owned(), real))
        };
        let spelt = pwd.filter(|it| it.is_absolute() && *it != policy.cwd);
        Self(spelt.and_then(|it| it.ancestors().map_while(within_project).last()))
    }

    pub fn resolve(&self, text: &OsStr) -> Vec<u8> {
        let respell =
            |(spelt, real): &(PathBuf, PathBuf)| Relocation::respell(text.as_bytes(), spelt, real);
        (self.0.as_ref().and_then(respell)).unwrap_or_else(|| text.as_bytes().to_vec())
    }
}
