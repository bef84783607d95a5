//! The Agent Client Protocol: JSON-RPC between an editor and an agent, a message to a line.
//!
//! Some of an agent's requests make the editor read, write or run things on the host. Only those
//! that display something pass, and each is written out anew, so that the editor reads what was judged.

mod text;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value, json};

pub use self::text::Rewrite;
use self::text::{rewrite_strings, well_formed};

pub const MAX_MESSAGE: usize = 16 << 20;
/// Parsed, a value takes a hundred times its size, and the run's limits do not bind the filter.
const MAX_VALUES: usize = 200_000;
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
    pub refused: Vec<Refused>,
}

/// The text may quote the sender.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refused {
    /// A method that is not known to only display something.
    Method(String),
    Malformed(String),
}

/// What can be read of a message that is too large or too deep for a `Value`.
#[derive(Deserialize)]
struct Head<Id> {
    id: Option<Id>,
    method: Option<IgnoredAny>,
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
            refused: vec![match code {
                METHOD_NOT_FOUND => Refused::Method(what.to_owned()),
                _ => Refused::Malformed(what.to_owned()),
            }],
        }
    }

    /// The error goes to whoever waits: for a refused answer, that is the editor.
    fn malformed(id: Option<Value>, has_method: bool, code: i32, what: &str) -> Self {
        let is_answer = !has_method
            && id
                .as_ref()
                .is_some_and(|id| id.is_number() || id.is_string());
        let mut verdict = Self::refusal(id, code, what);
        verdict.forward = verdict.reply.take_if(|_| is_answer);
        verdict
    }

    fn unparsed(line: &str, code: i32, what: &str) -> Self {
        fn head<Id: DeserializeOwned + Into<Value>>(line: &str) -> Option<(Option<Value>, bool)> {
            let head: Head<Id> = serde_json::from_str(line).ok()?;
            Some((head.id.map(Into::into), head.method.is_some()))
        }
        // A stray line of logging is no request, and expects no answer.
        let (id, has_method) = match line.trim_start().starts_with('{') {
            true => (head::<i64>(line).or_else(|| head::<String>(line)))
                .unwrap_or((Some(Value::Null), true)),
            false => (None, true),
        };
        Self::malformed(id, has_method, code, what)
    }
}

/// What the agent gets in place of the line, if that is not to pass as it is.
pub fn from_editor(line: &[u8], paths: Option<Rewrite>) -> Option<Value> {
    if paths.is_none() {
        memchr::memmem::find(line, b"initialize")?;
    }
    let mut line: Value = serde_json::from_str(&well_formed(line)).ok()?;
    let has_moved = paths.is_some_and(|paths| rewrite_strings(&mut line, paths));
    (limit_offer(&mut line).is_some() || has_moved).then_some(line)
}

/// Makes an `initialize` offer only what would pass. `None` if the line has none.
fn limit_offer(line: &mut Value) -> Option<()> {
    let messages = match line {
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
    Some(())
}

/// All mending and rewriting comes before the verdict.
pub fn from_agent(line: &[u8], paths: Option<Rewrite>) -> Verdict {
    let line = &*well_formed(line);
    if count_values(line.as_bytes()) > MAX_VALUES {
        let what = format!("a message of over {MAX_VALUES} values");
        return Verdict::unparsed(line, INVALID_REQUEST, &what);
    }
    let mut parsed = serde_json::from_str(line);
    if let (Ok(message), Some(paths)) = (&mut parsed, paths) {
        rewrite_strings(message, paths);
    }
    match parsed {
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
        Err(_) if serde_json::from_str::<IgnoredAny>(line).is_ok() => {
            let what = "a message that is nested too deeply, or has too large a number";
            Verdict::unparsed(line, PARSE_ERROR, what)
        }
        Err(_) => Verdict::unparsed(line, PARSE_ERROR, "a line that is not JSON"),
    }
}

/// The brackets and commas outside strings.
fn count_values(line: &[u8]) -> usize {
    let (mut bytes, mut is_quoted, mut count) = (line.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_quoted = !is_quoted,
            b'{' | b'[' | b',' if !is_quoted => count += 1,
            _ => {}
        }
    }
    count
}

fn judge(message: Value) -> Verdict {
    let Value::Object(mut message) = message else {
        return Verdict::refusal(
            None,
            INVALID_REQUEST,
            "a line that is not a JSON-RPC message",
        );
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
        _ => return Verdict::refusal(id, INVALID_REQUEST, "a line that is not a JSON-RPC message"),
    };
    keep(&mut message, &[&["jsonrpc", "id"], fields].concat());
    let mut message = Value::Object(message);
    // Serde takes an array for a struct, field by field, which would hide the fields' names.
    let parts = ["/params", "/result", "/error", "/error/data"];
    if (parts.iter()).any(|part| message.pointer(part).is_some_and(Value::is_array)) {
        let (has_method, what) = (
            message.get("method").is_some(),
            "a message whose fields have no names",
        );
        return Verdict::malformed(id, has_method, INVALID_REQUEST, what);
    }
    strip_commands(&mut message);
    Verdict {
        forward: Some(message),
        ..Verdict::default()
    }
}

fn is_displaying(method: &str, parameters: Option<&Value>) -> bool {
    // The editor would open a URL, and so carry its text to any host.
    let leads_out = |(key, value): (&String, &Value)| {
        is_named(key, "url") || (is_named(key, "mode") && value != "form")
    };
    let is_form =
        |it: &Value| it["mode"] == "form" && !it.as_object().into_iter().flatten().any(leads_out);
    DISPLAYING.contains(&method)
        || (method == "elicitation/create" && parameters.is_some_and(is_form))
}

/// Ways to log in come in the answer to `initialize` and in errors. The parser bounds the depth.
fn strip_commands(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(strip_commands),
        Value::Object(fields) => {
            fields.retain(|key, _| !is_named(key, "terminal-auth"));
            for (key, value) in fields {
                if let (true, Value::Array(methods)) = (is_named(key, "authMethods"), &mut *value) {
                    methods.retain_mut(make_login_safe);
                }
                strip_commands(value);
            }
        }
        _ => {}
    }
}

/// Says whether it could.
fn make_login_safe(method: &mut Value) -> bool {
    let Value::Object(fields) = method else {
        return false;
    };
    keep(fields, &LOGIN_FIELDS);
    (fields.get("type")).is_none_or(|it| it == "agent" || it == "terminal")
}

/// Go's parser matches keys in any case.
fn is_named(key: &str, name: &str) -> bool {
    key.to_uppercase().eq_ignore_ascii_case(name)
}

fn keep(fields: &mut Map<String, Value>, names: &[&str]) {
    fields.retain(|name, _| names.contains(&name.as_str()));
}
