//! Small versioned JSON files that are replaced in one step.

use std::fs;
use std::io;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::atomic::Draft;
use super::error::{Context, Error, Result};
use super::text::show;

/// Reads a file whose `version` field is at most `newest`. A missing file is `None`.
pub fn read<T: DeserializeOwned>(path: &Path, newest: u32) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }

    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other.with_context(|| format!("cannot read {}", show(path)))?,
    };
    let damaged = |error| {
        Error::new(format!("{} is damaged: {error}", show(path)))
            .hint("move its directory away, and copy what you need out of it by hand")
    };
    let Header { version } = serde_json::from_slice(&bytes).map_err(damaged)?;
    if version > newest {
        return Err(Error::new(format!(
            "{} has format {version}, and this safebox reads up to {newest}",
            show(path)
        ))
        .hint("use the newer safebox that wrote it"));
    }
    serde_json::from_slice(&bytes).map(Some).map_err(damaged)
}

/// Replaces a file without syncing it. The caller holds the lock that guards it.
pub fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    serde_json::to_vec(value)
        .map_err(io::Error::from)
        .and_then(|bytes| Draft::with(path, &bytes)?.publish())
        .with_context(|| format!("cannot write {}", show(path)))
}

/// A path in JSON: a string, or an array of bytes when it is not UTF-8.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Spelling {
    Text(String),
    Bytes(Vec<u8>),
}

impl Spelling {
    fn of(path: &Path) -> Self {
        match path.to_str() {
            Some(text) => Self::Text(text.to_owned()),
            None => Self::Bytes(path.as_os_str().as_encoded_bytes().to_vec()),
        }
    }

    fn into_path(self) -> std::path::PathBuf {
        use std::os::unix::ffi::OsStringExt;
        match self {
            Self::Text(text) => text.into(),
            Self::Bytes(bytes) => std::ffi::OsString::from_vec(bytes).into(),
        }
    }
}

/// For `#[serde(with = "stored::path")]` on a `PathBuf`.
pub mod path {
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Spelling;

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        // A binary format cannot tell the two spellings apart.
        match to.is_human_readable() {
            true => Spelling::of(path).serialize(to),
            false => path.as_os_str().serialize(to),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        match from.is_human_readable() {
            true => Spelling::deserialize(from).map(Spelling::into_path),
            false => std::ffi::OsString::deserialize(from).map(PathBuf::from),
        }
    }
}

/// For `#[serde(with = "stored::paths")]` on a `Vec<PathBuf>`.
pub mod paths {
    use std::path::PathBuf;

    use serde::{Deserialize, Deserializer, Serializer};

    use super::Spelling;

    pub fn serialize<S: Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(paths.iter().map(|path| Spelling::of(path)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<PathBuf>, D::Error> {
        let spellings = Vec::<Spelling>::deserialize(from)?;
        Ok(spellings.into_iter().map(Spelling::into_path).collect())
    }
}
