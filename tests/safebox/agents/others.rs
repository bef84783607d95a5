//! The real copilot, pi, continue and cline, which `scripts/test-more-agents` runs.

use serde_json::{Value, json};

use super::model::{DONE, Step, next_step};
use super::more::chat_stream;
use super::real::{KEY, Task, environment};

const URL: &str = "https://model.api.test/v1";

/// Does every step with the agent's shell tool, but fetches a URL with its tool for that.
fn chat_with_shell(request: &Value, script: &[Step]) -> String {
    let (turn, step) = next_step(request, r#""role":"tool""#, script);
    let text = request.to_string();
    let command = match step {
        // cline goes on until the model calls this.
        None if text.contains(r#""name":"submit_and_exit""#) => String::new(),
        Some(Step::Write { path, line }) => format!("echo {line} > {path}"),
        Some(Step::Shell(command)) => command.clone(),
        None => return chat_stream(&json!({"role": "assistant", "content": DONE}), "stop"),
    };
    let tools = request["tools"].as_array().unwrap().iter();
    let mut names = tools.filter_map(|tool| tool["function"]["name"].as_str());
    let (name, arguments) = match names.find(|name| ["bash", "Bash", "run_commands"].contains(name))
    {
        _ if command.is_empty() => (
            "submit_and_exit",
            json!({"summary": "The task has been done in full.", "verified": true}),
        ),
        _ if command.starts_with("https://") => ("web_fetch", json!({"url": command})),
        Some(name @ "run_commands") => (name, json!({"commands": [command]})),
        name => (
            name.unwrap(),
            json!({"command": command, "description": "A command"}),
        ),
    };
    let function = json!({"name": name, "arguments": arguments.to_string()});
    let call =
        json!({"index": 0, "id": format!("call_{turn}"), "type": "function", "function": function});
    chat_stream(
        &json!({"role": "assistant", "tool_calls": [call]}),
        "tool_calls",
    )
}

fn complete(task: &Task, command: &str) {
    task.complete(&format!("{}; {command}", environment("other-agents")));
}

#[test]
fn copilot_does_a_task_and_fetches_a_granted_page() {
    let task = Task::with_steps(chat_with_shell, &["https://api.test/"]);
    complete(
        &task,
        &format!(
            "COPILOT_PROVIDER_BASE_URL={URL} COPILOT_PROVIDER_API_KEY={KEY} COPILOT_MODEL=scripted \
             safebox run --timeout 3m --allow-host api.test -- copilot --allow-all -p task"
        ),
    );
    assert!(task.model.transcript().contains("hello from 203.0.113.10"));
}

#[test]
fn pi_does_a_task() {
    let task = Task::new(chat_with_shell);
    let provider = json!({
        "baseUrl": URL, "api": "openai-completions", "apiKey": KEY, "models": [{"id": "scripted"}],
    });
    let models = json!({"providers": {"mine": provider}});
    task.internet
        .write_home(".pi/agent/models.json", &models.to_string());
    complete(
        &task,
        "safebox run --timeout 3m -- pi --model mine/scripted -p task",
    );
}

#[test]
fn continue_does_a_task() {
    let task = Task::new(chat_with_shell);
    let settings = format!(
        "name: mine\nversion: 1.0.0\nschema: v1\nmodels:\n\
         - {{name: a, provider: openai, model: scripted, apiKey: {KEY}, apiBase: '{URL}'}}\n"
    );
    task.internet.write_home(".continue/config.yaml", &settings);
    complete(&task, "safebox run --timeout 3m -- cn --auto -p task");
}

#[test]
fn cline_does_a_task() {
    let task = Task::new(chat_with_shell);
    complete(
        &task,
        &format!(
            "cline auth -p openai-compatible -k {KEY} -m scripted -b {URL}
             safebox run --timeout 3m -- cline --auto-approve true 'do the task'"
        ),
    );
}
