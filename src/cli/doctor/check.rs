//! The result of trying one mechanism.

use serde::Serialize;

use crate::common::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Runs work, and something is lost.
    Limited,
    /// No run can start.
    Failed,
    /// It needs something that failed.
    Skipped,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    /// What was found, or the cause of the failure.
    pub detail: String,
    pub lost: Option<&'static str>,
    pub cure: Vec<String>,
}

impl Check {
    pub(super) fn needed(name: &'static str, result: Result<String>) -> Self {
        Self::of(name, result, Status::Failed, "no run can start")
    }

    pub(super) fn optional(name: &'static str, result: Result<String>, lost: &'static str) -> Self {
        Self::of(name, result, Status::Limited, lost)
    }

    pub(super) fn skipped(name: &'static str) -> Self {
        Self {
            status: Status::Skipped,
            ..Self::needed(name, Ok("it needs something above".into()))
        }
    }

    fn of(name: &'static str, result: Result<String>, bad: Status, lost: &'static str) -> Self {
        let (status, detail, lost, cure) = match result {
            Ok(detail) => (Status::Ok, detail, None, Vec::new()),
            Err(Error { message, hints, .. }) => (bad, message, Some(lost), hints),
        };
        Self {
            name,
            status,
            detail,
            lost,
            cure,
        }
    }
}
