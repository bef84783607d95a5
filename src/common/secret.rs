//! Keys and passwords in memory.

use zeroize::Zeroizing;

/// Wiped when dropped. It has no `Debug`, `Display` or `Serialize`, so no log or message can
/// take it in by accident.
#[derive(Clone, PartialEq, Eq)]
pub struct SecretBytes(Zeroizing<Vec<u8>>);

impl SecretBytes {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self(Zeroizing::new(bytes.into()))
    }

    pub fn expose(&self) -> &[u8] {
        &self.0
    }
}
