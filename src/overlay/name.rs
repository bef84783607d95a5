//! The name of a box.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Safe as part of a file name, on a terminal and in a command.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct BoxName(String);

impl BoxName {
    pub const DEFAULT: &str = "default";

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// What a suggested command needs in order to act on this box: nothing, or ` --box NAME`.
    pub fn flag(&self) -> String {
        match self.as_str() {
            Self::DEFAULT => String::new(),
            name => format!(" --box {name}"),
        }
    }
}

impl Default for BoxName {
    fn default() -> Self {
        Self(Self::DEFAULT.to_owned())
    }
}

impl TryFrom<String> for BoxName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_valid = name.len() <= 64
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        is_valid.then_some(Self(name)).ok_or(
            "a name has up to 64 letters, digits, dots, dashes and underscores, \
             and starts with a letter or digit",
        )
    }
}

impl FromStr for BoxName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for BoxName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
