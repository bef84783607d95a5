//! A model that makes the tool calls of a script, one a turn, and then says `DONE`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::net::internet::Internet;

pub const DONE: &str = "All done.";
/// Where the names that the agents use lead.
const ADDRESS: &str = "203.0.113.30";

#[derive(Clone)]
pub enum Step {
    /// Makes a file with one line in it.
    Write {
        path: String,
        line: String,
    },
    Shell(String),
}

#[derive(Clone)]
pub struct Request {
    /// The request line and the headers.
    pub head: String,
    pub body: String,
}

/// Turns a request into the body of its answer, given the script.
pub type Dialect = fn(&Value, &[Step]) -> String;

pub struct Model {
    listeners: [TcpListener; 2],
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Model {
    /// Serves HTTPS and HTTP as api.anthropic.com, api.openai.com and model.api.test.
    pub fn start(internet: &Internet, dialect: Dialect, script: Vec<Step>) -> Self {
        for name in ["api.anthropic.com", "api.openai.com", "model.api.test"] {
            internet.point(name, ADDRESS);
        }
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let listeners = [443, 80].map(|port| {
            let listener = internet.listen(ADDRESS, port);
            let incoming = listener.try_clone().unwrap();
            let (tls, script, requests) = (internet.tls(), script.clone(), requests.clone());
            std::thread::spawn(move || {
                for client in incoming.incoming().map_while(Result::ok) {
                    let (script, requests) = (script.clone(), requests.clone());
                    let client: Box<dyn Stream> = match port {
                        443 => Box::new(tls(client)),
                        _ => Box::new(client),
                    };
                    std::thread::spawn(move || serve(client, dialect, &script, &requests));
                }
            });
            listener
        });
        Self {
            listeners,
            requests,
        }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// All that the agent has told the model, tool results included.
    pub fn transcript(&self) -> String {
        self.requests()
            .into_iter()
            .map(|request| request.body)
            .collect()
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        for listener in &self.listeners {
            let _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
        }
    }
}

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

fn serve(
    client: Box<dyn Stream>,
    dialect: Dialect,
    script: &[Step],
    requests: &Mutex<Vec<Request>>,
) -> Option<()> {
    let mut client = BufReader::new(client);
    loop {
        let lines = (&mut client).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length = |line: &String| {
            line.to_lowercase()
                .strip_prefix("content-length: ")?
                .parse()
                .ok()
        };
        let mut body = vec![0; head.iter().find_map(length).unwrap_or(0)];
        client.read_exact(&mut body).ok()?;
        let (status, answer) = match serde_json::from_slice(&body) {
            Ok(request) => ("200 OK", dialect(&request, script)),
            // This is also what makes codex give up WebSockets at once.
            Err(_) => ("426 Upgrade Required", String::new()),
        };
        head.first()?;
        let request = Request {
            head: head.join("\n"),
            body: String::from_utf8_lossy(&body).into(),
        };
        requests.lock().unwrap().push(request);
        let kind = if answer.starts_with('{') {
            "application/json"
        } else {
            "text/event-stream"
        };
        let response = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\r\n{answer}",
            answer.len()
        );
        client.get_mut().write_all(response.as_bytes()).ok()?;
        client.get_mut().flush().ok()?;
    }
}

/// The step after those whose results a request holds. One with no tools is a side question.
pub fn next_step<'a>(
    request: &Value,
    result_mark: &str,
    script: &'a [Step],
) -> (usize, Option<&'a Step>) {
    let done = request.to_string().matches(result_mark).count();
    let has_tools = request["tools"]
        .as_array()
        .is_some_and(|tools| !tools.is_empty());
    (done, script.get(done).filter(|_| has_tools))
}

fn named_events(events: &[Value]) -> String {
    let frame = |event: &Value| {
        format!(
            "event: {}\ndata: {event}\n\n",
            event["type"].as_str().unwrap()
        )
    };
    events.iter().map(frame).collect()
}

/// Anthropic's Messages, for claude.
pub fn messages(request: &Value, script: &[Step]) -> String {
    let (turn, step) = next_step(request, r#""type":"tool_result""#, script);
    let call = |name, input: Value| {
        (
            json!({"type": "tool_use", "id": format!("toolu_{turn}"), "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            "tool_use",
        )
    };
    let (block, delta, stop) = match step {
        Some(Step::Write { path, line }) => call(
            "Write",
            json!({"file_path": path, "content": format!("{line}\n")}),
        ),
        Some(Step::Shell(command)) => call("Bash", json!({"command": command})),
        None => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": DONE}),
            "end_turn",
        ),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({
        "id": format!("msg_{turn}"), "type": "message", "role": "assistant",
        "model": request["model"], "content": [], "usage": usage,
    });
    named_events(&[
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
        json!({"type": "message_stop"}),
    ])
}

/// OpenAI's Responses, for codex.
pub fn responses(request: &Value, script: &[Step]) -> String {
    let (turn, step) = next_step(request, r#""type":"function_call_output""#, script);
    let call = |command: &str| {
        json!({
            "type": "function_call", "call_id": format!("call_{turn}"), "name": "exec_command",
            "arguments": json!({"cmd": command, "yield_time_ms": 30_000}).to_string(),
        })
    };
    let item = match step {
        Some(Step::Write { path, line }) => call(&format!(
            "apply_patch <<'END'\n*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch\nEND"
        )),
        Some(Step::Shell(command)) => call(command),
        None => {
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": DONE}]})
        }
    };
    let response = json!({"id": format!("resp_{turn}")});
    named_events(&[
        json!({"type": "response.created", "response": response}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": response}),
    ])
}
