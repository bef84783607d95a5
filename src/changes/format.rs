//! Records that can list every file of a box: binary, versioned, and replaced in one step.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::common::atomic;
use crate::common::error::{Context, Error, Result};
use crate::common::text::show;

const MAGIC: &[u8] = b"safebox";
pub const VERSION: u8 = 1;

pub enum Found<T> {
    Nothing,
    /// As a crash can leave a file that was not synced.
    Damaged,
    Value(T),
}

pub fn find<T: DeserializeOwned>(path: &Path) -> Result<Found<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Found::Nothing),
        other => other.with_context(|| format!("cannot read {}", show(path)))?,
    };
    match bytes.strip_prefix(MAGIC) {
        Some([VERSION, body @ ..]) => {
            Ok(postcard::from_bytes(body).map_or(Found::Damaged, Found::Value))
        }
        Some([version, ..]) => Err(Error::new(format!(
            "{} has format {version}, and this safebox reads format {VERSION}",
            show(path)
        ))
        .hint("use the safebox that wrote it")),
        _ => Ok(Found::Damaged),
    }
}

/// A missing file is `None`.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match find(path)? {
        Found::Nothing => Ok(None),
        Found::Value(value) => Ok(Some(value)),
        Found::Damaged => Err(Error::new(format!("{} is damaged", show(path))).hint(
            "move that file away and try again; it holds safebox's records, and none of your files",
        )),
    }
}

/// Replaces a file without syncing it. The caller holds the lock that guards it.
pub fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    Draft::write(path, value)?.publish()
}

pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("cannot remove {}", show(path))),
    }
}

/// A record under a name that nobody reads, so that it can be synced before it counts.
pub struct Draft(atomic::Draft, PathBuf);

impl Draft {
    pub fn write(path: &Path, value: &impl Serialize) -> Result<Self> {
        atomic::Draft::new(path)
            .and_then(|draft| write_to(draft.file(), value).map(|()| Self(draft, path.to_owned())))
            .with_context(|| format!("cannot write {}", show(path)))
    }

    pub fn publish(self) -> Result<()> {
        (self.0.publish()).with_context(|| format!("cannot write {}", show(&self.1)))
    }
}

/// In pieces, since the journal of a large commit is tens of megabytes.
fn write_to(file: &fs::File, value: &impl Serialize) -> io::Result<()> {
    let mut file = BufWriter::with_capacity(64 << 10, file);
    file.write_all(&[MAGIC, &[VERSION]].concat())?;
    let written = postcard::to_io(value, &mut file).map(drop);
    // Postcard drops the system's error; trying again brings it back.
    file.flush()?;
    written.map_err(io::Error::other)
}

/// For `#[serde(with = "format::path")]`: any bytes, where serde's own insists on UTF-8.
pub mod path {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(path.as_os_str().as_bytes())
    }

    pub fn deserialize<'de, D, P>(from: D) -> Result<P, D::Error>
    where
        D: Deserializer<'de>,
        P: From<&'de Path>,
    {
        <&[u8]>::deserialize(from).map(|bytes| Path::new(OsStr::from_bytes(bytes)).into())
    }
}
