//! `safebox hook`, which claude, codex and gemini run inside the sandbox around each tool call.

use std::io::Read;

use serde_json::{Value, json};

use crate::cli::{Status, output};
use crate::common::error::OrLog;
use crate::supervisor::inside::{self, Hook, Reply, Request};

/// A report has the tool's whole input and output.
const LONGEST_REPORT: u64 = 64 << 20;
const LONGEST_TEXT: usize = 4096;

/// It never fails, since some statuses would stop the agent's call.
pub fn run() -> Status {
    let report: Option<Value> =
        serde_json::from_reader(std::io::stdin().lock().take(LONGEST_REPORT))
            .or_log("the report is no JSON");
    let report = report.unwrap_or_default();
    let event = report["hook_event_name"].as_str().unwrap_or_default();
    let hook = match event {
        "UserPromptSubmit" | "BeforeAgent" => {
            Hook::Prompt(shortened(report["prompt"].as_str().unwrap_or_default()))
        }
        "PreToolUse" | "BeforeTool" => Hook::BeforeCall(describe_call(&report)),
        "PostToolUse" | "PostToolUseFailure" | "AfterTool" => {
            Hook::AfterCall(describe_call(&report))
        }
        _ => Hook::TurnEnded,
    };
    if let Some(Reply::Notices(text)) =
        inside::request(&Request::Hook(hook)).or_log("no step is made")
        && !text.is_empty()
    {
        let reply =
            json!({"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}});
        output::print(&format!("{reply}\n")).or_log("the agent is not told");
    }
    Status::Done
}

/// The tool, and its command or its file.
fn describe_call(report: &Value) -> String {
    let (tool, input) = (
        report["tool_name"].as_str().unwrap_or("tool"),
        &report["tool_input"],
    );
    let keys = ["command", "cmd", "file_path", "notebook_path", "path"];
    let subject = keys
        .iter()
        .find_map(|key| input[key].as_str())
        .unwrap_or_default();
    let project = report["cwd"].as_str().map(|cwd| format!("{cwd}/"));
    let subject = project
        .and_then(|project| subject.strip_prefix(&project))
        .unwrap_or(subject);
    // A patch names its files in lines such as `*** Update File: src/a.rs`.
    let patched: Vec<_> = subject
        .lines()
        .filter_map(|line| Some(line.strip_prefix("*** ")?.split_once(" File: ")?.1))
        .collect();
    shortened(&match (subject, patched.is_empty()) {
        ("", _) => tool.to_owned(),
        (_, true) => format!("{tool}: {subject}"),
        (_, false) => format!("{tool}: {}", patched.join(" ")),
    })
}

fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(LONGEST_TEXT)].to_owned()
}
