//! Method and path rules.

use std::fmt::{self, Display};
use std::str::FromStr;

use super::{HostRule, invalid, parse_web_host};
use crate::error::Error;

/// `[METHOD[,METHOD]] HOST[:PORT]/PATH`. In the path, `*` stays within a segment, and a segment
/// `**` stands for any number of segments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HttpRule {
    /// Empty for every method.
    methods: Vec<String>,
    pub host: HostRule,
    path: String,
}

impl HttpRule {
    fn parse(text: &str) -> Result<Self, &'static str> {
        const FORM: &str = "expected a rule such as 'GET api.example.com/repos/**'";
        let (methods, url) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [url] | ["*", url] => (Vec::new(), url),
            [methods, url] => (
                methods.split(',').map(str::to_ascii_uppercase).collect(),
                url,
            ),
            _ => return Err(FORM),
        };
        let is_method =
            |word: &String| !word.is_empty() && word.bytes().all(|b| b.is_ascii_uppercase());
        let url = (url.strip_prefix("https://").or(url.strip_prefix("http://"))).unwrap_or(url);
        let (host, path) = url.split_at(url.find('/').ok_or(FORM)?);
        if host.is_empty() || !methods.iter().all(is_method) {
            return Err(FORM);
        } else if path.contains(['?', '#']) {
            return Err("a rule matches the path alone: leave out the query");
        } else if path.contains("//") || path.split('/').any(|part| matches!(part, "." | "..")) {
            return Err("paths are matched with no '.', '..' or empty segments");
        } else if path.split('/').any(|it| it.contains("**") && it != "**") {
            return Err("'**' stands alone between slashes");
        }
        Ok(Self {
            methods,
            host: parse_web_host(host)?,
            path: path.to_owned(),
        })
    }
}

impl FromStr for HttpRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).map_err(|reason| invalid("HTTP rule", text, reason))
    }
}

impl Display for HttpRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.methods.is_empty() {
            write!(f, "{} ", self.methods.join(","))?;
        }
        write!(f, "{}{}", self.host, self.path)
    }
}
