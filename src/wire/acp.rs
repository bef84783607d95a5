//! The Agent Client Protocol: JSON-RPC between an editor and an agent, a message to a line.
//!
//! Some of an agent's requests make the editor read, write or run things on the host. Only those
//! that display something pass, and each is written out anew, so that the editor reads what was judged.

use serde_json::{Map, Value, json};

pub const MAX_MESSAGE: usize = 16 << 20;
const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;

const DISPLAYING: [&str; 4] = [
    "session/update",
    "session/request_permission",
    "elicitation/complete",
    "$/cancel_request",
];
const CAPABILITIES: [&str; 6] = [
    "auth",
    "elicitation",
    "plan",
    "session",
    "subagents",
    "_meta",
];
/// A terminal login adds `args` to the command that the user configured, which is a run again.
const LOGIN_FIELDS: [&str; 6] = ["id", "methodId", "type", "name", "description", "args"];

/// What becomes of one line.
#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    pub forward: Option<Value>,
    /// For the sender.
    pub reply: Option<Value>,
    /// What was refused, in the sender's words.
    pub refused: Vec<String>,
}

impl Verdict {
    pub fn oversized() -> Self {
        let what = format!("a message of over {} MiB", MAX_MESSAGE >> 20);
        Self::refusal(Some(Value::Null), INVALID_REQUEST, &what)
    }

    /// A notification has no id, and gets no reply.
    fn refusal(id: Option<Value>, code: i32, what: &str) -> Self {
        let error = json!({"code": code, "message": format!("safebox does not pass on {what}")});
        Self {
            forward: None,
            reply: id.map(|id| json!({"jsonrpc": "2.0", "id": id, "error": error})),
            refused: vec![what.to_owned()],
        }
    }
}

/// The line with an `initialize` that offers only what would pass, if it has one.
pub fn from_editor(line: &[u8]) -> Option<Value> {
    memchr::memmem::find(line, b"initialize")?;
    let mut line: Value = serde_json::from_slice(line).ok()?;
    let messages = match &mut line {
        Value::Array(batch) => &mut batch[..],
        message => std::slice::from_mut(message),
    };
    let request = messages
        .iter_mut()
        .find(|it| it["method"] == "initialize")?;
    // The first version of the protocol has the one name, and the second the other.
    for name in ["clientCapabilities", "capabilities"] {
        let Some(Value::Object(offered)) = request.get_mut("params")?.get_mut(name) else {
            continue;
        };
        keep(offered, &CAPABILITIES);
        for (part, kept) in [
            ("auth", "terminal"),
            ("elicitation", "form"),
            ("_meta", "terminal_output"),
        ] {
            if let Some(Value::Object(part)) = offered.get_mut(part) {
                keep(part, &[kept]);
            }
        }
        if name == "clientCapabilities" {
            offered.insert(
                "fs".into(),
                json!({"readTextFile": false, "writeTextFile": false}),
            );
            offered.insert("terminal".into(), false.into());
        }
    }
    Some(line)
}

pub fn from_agent(line: &[u8]) -> Verdict {
    match serde_json::from_slice(line) {
        Ok(Value::Array(batch)) => {
            let (mut forward, mut replies, mut refused) = (Vec::new(), Vec::new(), Vec::new());
            for verdict in batch.into_iter().filter(Value::is_object).map(judge) {
                forward.extend(verdict.forward);
                replies.extend(verdict.reply);
                refused.extend(verdict.refused);
            }
            let batch = |messages: Vec<Value>| (!messages.is_empty()).then(|| messages.into());
            Verdict {
                forward: batch(forward),
                reply: batch(replies),
                refused,
            }
        }
        Ok(message) => judge(message),
        Err(_) if line.trim_ascii().is_empty() => Verdict::default(),
        // A stray line of logging is no request, and expects no answer.
        Err(_) => Verdict::refusal(
            line.starts_with(b"{").then_some(Value::Null),
            PARSE_ERROR,
            "a line that is not JSON",
        ),
    }
}

fn judge(message: Value) -> Verdict {
    let Value::Object(mut message) = message else {
        return Verdict::refusal(None, INVALID_REQUEST, "a line that is no message");
    };
    let id = message.get("id").cloned();
    let fields: &[_] = match message.get("method") {
        Some(Value::String(method)) if is_displaying(method, message.get("params")) => {
            &["method", "params"]
        }
        Some(Value::String(method)) => {
            return Verdict::refusal(id, METHOD_NOT_FOUND, &format!("{method:.100}"));
        }
        None if id.is_some() && message.contains_key("error") => &["error"],
        None if id.is_some() && message.contains_key("result") => &["result"],
        _ => return Verdict::refusal(id, INVALID_REQUEST, "a line that is no message"),
    };
    keep(&mut message, &[&["jsonrpc", "id"], fields].concat());
    let mut message = Value::Object(message);
    strip_commands(&mut message);
    Verdict {
        forward: Some(message),
        ..Verdict::default()
    }
}

fn is_displaying(method: &str, parameters: Option<&Value>) -> bool {
    // The editor would open a URL, and so carry its text to any host.
    let is_form = |it: &Value| it["mode"] == "form" && it.get("url").is_none();
    DISPLAYING.contains(&method)
        || (method == "elicitation/create" && parameters.is_some_and(is_form))
}

/// Ways to log in come in the answer to `initialize` and in errors. The parser bounds the depth.
fn strip_commands(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(strip_commands),
        Value::Object(fields) => {
            if let Some(Value::Object(meta)) = fields.get_mut("_meta") {
                meta.remove("terminal-auth");
            }
            if let Some(Value::Array(methods)) = fields.get_mut("authMethods") {
                methods.retain_mut(|method| {
                    let is_known = method
                        .get("type")
                        .is_none_or(|it| it == "agent" || it == "terminal");
                    method
                        .as_object_mut()
                        .map(|fields| keep(fields, &LOGIN_FIELDS))
                        .is_some()
                        && is_known
                });
            }
            fields.values_mut().for_each(strip_commands);
        }
        _ => {}
    }
}

fn keep(fields: &mut Map<String, Value>, names: &[&str]) {
    fields.retain(|name, _| names.contains(&name.as_str()));
}
