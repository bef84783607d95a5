//! Keeping secrets out of text that is stored beside the log, such as the labels of steps.

use super::log::{SHORTEST_SECRET, redact, secret_values};
use crate::common::secret::SecretBytes;
use crate::policy::Policy;
use crate::policy::credentials::credentials_in;

pub struct Redactor(Vec<SecretBytes>);

impl Redactor {
    pub fn of(policy: &Policy) -> Self {
        Self(secret_values(policy))
    }

    /// Without the run's secrets, and without what the command itself shows to be a credential.
    pub fn clean_command(&self, line: &str) -> String {
        let words = [line.to_owned()];
        let typed =
            credentials_in(&words).filter(|it| it.len() >= SHORTEST_SECRET && !it.starts_with('$'));
        let mut line = typed.fold(line.to_owned(), |line, value| {
            line.replace(value, "[redacted]")
        });
        redact(&mut line, &self.0);
        line
    }
}
