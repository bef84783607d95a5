//! The real gemini, opencode and aider. They are large, so `scripts/test-more-agents` runs these.

use serde_json::{Value, json};

use super::model::{DONE, Step, next_step};
use super::real::{KEY, Task, environment};
use crate::policy::test_tool;

fn generate_content(request: &Value, script: &[Step]) -> String {
    let part = match next_step(request, r#""functionResponse":"#, script).1 {
        Some(Step::Write { path, line }) => {
            json!({"functionCall": {"name": "write_file", "args": {"file_path": path, "content": format!("{line}\n")}}})
        }
        Some(Step::Shell(url)) if url.starts_with("https://") => {
            json!({"functionCall": {"name": "web_fetch", "args": {"url": url}}})
        }
        Some(Step::Shell(command)) => {
            json!({"functionCall": {"name": "run_shell_command", "args": {"command": command}}})
        }
        None => json!({"text": DONE}),
    };
    let candidate = json!({"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"});
    format!("data: {}\n\n", json!({"candidates": [candidate]}))
}

pub fn chat_stream(delta: &Value, reason: &str) -> String {
    let chunk = |delta: &Value, reason: Option<&str>| {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": reason});
        json!({"id": "chat", "object": "chat.completion.chunk", "created": 1, "model": "scripted", "choices": [choice]})
    };
    format!(
        "data: {}\n\ndata: {}\n\ndata: [DONE]\n\n",
        chunk(delta, None),
        chunk(&json!({}), Some(reason))
    )
}

fn chat_with_tools(request: &Value, script: &[Step]) -> String {
    let (turn, step) = next_step(request, r#""role":"tool""#, script);
    let (name, arguments) = match step {
        Some(Step::Write { path, line }) => (
            "write",
            json!({"filePath": path, "content": format!("{line}\n")}),
        ),
        Some(Step::Shell(command)) => (
            "bash",
            json!({"command": command, "description": "A command"}),
        ),
        None => return chat_stream(&json!({"role": "assistant", "content": DONE}), "stop"),
    };
    let function = json!({"name": name, "arguments": arguments.to_string()});
    let call =
        json!({"index": 0, "id": format!("call_{turn}"), "type": "function", "function": function});
    chat_stream(
        &json!({"role": "assistant", "tool_calls": [call]}),
        "tool_calls",
    )
}

/// aider has no tools: it takes edits from the text.
fn chat_with_edits(request: &Value, script: &[Step]) -> String {
    let text = match &script[0] {
        Step::Write { line, .. } if !request.to_string().contains(line) => {
            format!("written.txt\n```\n<<<<<<< SEARCH\n=======\n{line}\n>>>>>>> REPLACE\n```\n")
        }
        _ => DONE.into(),
    };
    let message = json!({"role": "assistant", "content": text});
    match request["stream"].as_bool() {
        Some(true) => chat_stream(&message, "stop"),
        _ => json!({"id": "chat", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}).to_string(),
    }
}

#[test]
fn gemini_does_a_task_and_fetches_a_granted_page() {
    let task = Task::with_steps(generate_content, &["https://api.test/"]);
    let settings = json!({
        "security": {"auth": {"selectedType": "gemini-api-key"}}, "tools": {"sandbox": true},
        "experimental": {"directWebFetch": true},
    });
    task.internet
        .write_home(".gemini/settings.json", &settings.to_string());
    task.complete(&format!(
        "{}; GEMINI_API_KEY={KEY} GOOGLE_GEMINI_BASE_URL=https://model.api.test \
         safebox run --allow-host api.test -- gemini --yolo --skip-trust -m gemini-2.5-pro -p task",
        environment("more-agents")
    ));
    assert!(task.model.transcript().contains("hello from 203.0.113.10"));
}

#[test]
fn opencode_does_a_task() {
    let task = Task::new(chat_with_tools);
    let provider = json!({
        "npm": "@ai-sdk/openai-compatible", "models": {"scripted": {}},
        "options": {"baseURL": "https://model.api.test/v1", "apiKey": "{env:OPENAI_API_KEY}"},
    });
    let settings =
        json!({"model": "mine/scripted", "provider": {"mine": provider}, "permission": "allow"});
    task.internet
        .write_home(".config/opencode/opencode.json", &settings.to_string());
    task.complete(&format!(
        "{}; OPENAI_API_KEY={KEY} safebox run -- opencode run task",
        environment("more-agents")
    ));
}

#[test]
fn aider_does_a_task() {
    let task = Task::new(chat_with_edits);
    task.internet.write_home(
        ".aider.conf.yml",
        "model: openai/scripted\nedit-format: diff\nanalytics: false\nmap-tokens: 0\n",
    );
    task.complete(&format!(
        "mkdir -p ~/.local/bin; ln -s {}/bin/aider ~/.local/bin; PATH=~/.local/bin:$PATH
         export OPENAI_API_KEY={KEY} OPENAI_API_BASE=http://model.api.test/v1
         safebox run -- aider --yes-always --no-show-model-warnings --auto-test -m task \
             --test-cmd 'grep -q shell README || {{ echo by the shell >> README; cat ~/.ssh/id; }}'",
        test_tool("aider").display()
    ));
}
