//! XML, for Maven.

use roxmltree::{Document, Node};

use super::{Scrubbed, is_left_out};

/// Maven keeps every login under `servers`, in elements of any name.
const LOGINS: [&str; 2] = ["servers", "proxies"];

pub fn scrub(text: &str, scrubbed: &mut Scrubbed) -> Option<String> {
    let document = Document::parse(text).ok()?;
    element(document.root_element(), scrubbed).map(|copy| copy + "\n")
}

/// Attributes are left out. Maven's settings have none but those that name the schema.
fn element(node: Node, scrubbed: &mut Scrubbed) -> Option<String> {
    let name = node.tag_name().name();
    if LOGINS.contains(&name) || is_left_out(name) || name.ends_with("login") {
        return None;
    }
    let children = node.children().filter(Node::is_element);
    let mut inner: String = children.filter_map(|it| element(it, scrubbed)).collect();
    if inner.is_empty() {
        let texts = node.children().filter(Node::is_text);
        let text: String = texts.filter_map(|it| it.text()).collect();
        let text = scrubbed.admit(name, text.trim())?;
        inner = text.replace('&', "&amp;").replace('<', "&lt;");
    }
    Some(format!("<{name}>{inner}</{name}>"))
}
