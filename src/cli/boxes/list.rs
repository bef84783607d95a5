//! `safebox list`.

use std::path::PathBuf;

use serde_json::json;

use crate::changes::steps;
use crate::cli::{Invocation, Status, output};
use crate::common::clock;
use crate::common::error::Result;
use crate::common::text::{age, show, size};
use crate::overlay::{BoxName, StagedBox, StoreKind, Usage};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct Row {
    project: PathBuf,
    name: BoxName,
    store: StoreKind,
    state: &'static str,
    usage: Usage,
    /// What its steps take on disk.
    step_bytes: u64,
}

impl Arguments {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let boxes = StagedBox::each(&invocation.dirs)?;
        let readable = boxes.filter_map(|staged| {
            staged
                .inspect_err(|error| invocation.ui.warn_of(error))
                .ok()
        });
        let mut rows: Vec<Row> = readable.map(Row::of).collect();
        rows.sort_by(|one, other| (&one.project, &one.name).cmp(&(&other.project, &other.name)));
        if self.json {
            return output::json("boxes", rows.iter().map(Row::json).collect());
        }
        let headings = ["BOX", "STATE", "STORE", "SIZE", "STEPS", "AGE", "PROJECT"];
        output::table(headings, rows.iter().map(Row::cells).collect(), || {
            invocation.ui.say("no boxes")
        })
    }
}

impl Row {
    fn of(staged: StagedBox) -> Self {
        let state = match () {
            () if staged.is_live() => "live",
            () if !staged.project().exists() => "orphaned",
            () if staged.is_untouched() => "unchanged",
            () => "pending",
        };
        let (project, name, store, measure) = (
            staged.project().to_owned(),
            staged.name().clone(),
            staged.store_kind(),
            staged.meter(),
        );
        let steps_dir = staged.steps_dir();
        drop(staged);
        Self {
            project,
            name,
            store,
            state,
            usage: measure(),
            step_bytes: steps::bytes_of(&steps_dir),
        }
    }

    fn json(&self) -> serde_json::Value {
        json!({
            "project": self.project.to_string_lossy(), "box": self.name, "state": self.state, "store": self.store,
            "bytes": self.usage.bytes, "last_changed": self.usage.last_changed,
            "step_bytes": self.step_bytes,
        })
    }

    fn cells(&self) -> [String; 7] {
        let store = match self.store {
            StoreKind::Memory => "memory",
            StoreKind::Disk => "disk",
        };
        [
            self.name.to_string(),
            self.state.into(),
            store.into(),
            size(self.usage.bytes),
            size(self.step_bytes),
            age(clock::since(self.usage.last_changed)),
            show(&self.project),
        ]
    }
}
