//! Method and path rules.

use std::fmt::{self, Display};
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::{HostRule, invalid, parse_web_host};
use crate::common::error::Error;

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
    pub fn allows(&self, method: &str, path: &RequestPath) -> bool {
        let pattern: Vec<Vec<u8>> = self.path.split('/').skip(1).map(decode).collect();
        let fits = |part: &Vec<u8>, segment: &Vec<u8>| {
            glob(part, segment, |&byte| byte == b'*', |a, b| a == b)
        };
        let matches = |reading: &Vec<Vec<u8>>| glob(&pattern, reading, |part| part == b"**", fits);
        (self.methods.is_empty() || self.methods.iter().any(|ours| ours == method))
            && path.readings().iter().all(matches)
    }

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

/// A request's path, without `.`, `..` or empty segments, but for a trailing slash.
#[derive(Debug)]
pub struct RequestPath<'a> {
    /// Still percent-encoded.
    segments: Vec<&'a str>,
}

impl<'a> RequestPath<'a> {
    /// None where servers could disagree about what the path names.
    pub fn normalize(path: &'a str) -> Option<Self> {
        let mut segments = Vec::new();
        for segment in path.strip_prefix('/')?.split('/') {
            segments.pop_if(|last: &mut &str| last.is_empty());
            match &decode(segment)[..] {
                b"" | b"." => segments.push(""),
                b".." => {
                    segments.pop()?;
                    segments.push("");
                }
                decoded if could_climb(decoded) => return None,
                _ => segments.push(segment),
            }
        }
        Some(Self { segments })
    }

    /// The segments as different servers see them: `;parameters` kept or dropped, decoded once
    /// or twice, and parted at a decoded slash or not.
    fn readings(&self) -> Vec<Vec<Vec<u8>>> {
        type Quirk = fn(&[u8]) -> Vec<Vec<u8>>;
        let drop_parameters: Quirk = |it| it.split(|&b| b == b';').take(1).map(Vec::from).collect();
        let decode_again: Quirk = |it| vec![percent_encoding::percent_decode(it).collect()];
        let part: Quirk = |it| it.split(|&b| b == b'/').map(Vec::from).collect();
        let mut readings: Vec<Vec<Vec<u8>>> =
            vec![self.segments.iter().map(|it| decode(it)).collect()];
        for quirk in [decode_again, part, drop_parameters] {
            for reading in readings.clone() {
                let mut quirky: Vec<Vec<u8>> = reading.iter().flat_map(|it| quirk(it)).collect();
                let last = quirky.pop();
                quirky.retain(|segment| !matches!(&segment[..], b"" | b"."));
                quirky.extend(last);
                if !readings.contains(&quirky) {
                    readings.push(quirky);
                }
            }
        }
        readings
    }
}

impl Display for RequestPath<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.segments.iter()).try_for_each(|segment| write!(f, "/{segment}"))
    }
}

/// Whether a server that decodes twice, stops at a NUL, takes a backslash for a slash or drops
/// `;parameters` would find a `..` in this segment, or a shorter path.
fn could_climb(decoded: &[u8]) -> bool {
    let twice: Vec<u8> = percent_encoding::percent_decode(decoded).collect();
    let mut parts = twice.split(|byte| b"/;".contains(byte));
    twice.iter().any(|&it| it == b'\\' || it.is_ascii_control())
        || parts.any(|part| part.trim_ascii() == b"..")
}

fn decode(segment: &str) -> Vec<u8> {
    percent_decode_str(segment).collect()
}

/// Matches a sequence against a pattern in which a star stands for any run of items.
fn glob<P, T>(
    pattern: &[P],
    items: &[T],
    is_star: impl Fn(&P) -> bool,
    fits: impl Fn(&P, &T) -> bool,
) -> bool {
    let (mut at, mut item, mut last_star) = (0, 0, None);
    while item < items.len() {
        match (pattern.get(at), last_star) {
            (Some(part), _) if is_star(part) => {
                at += 1;
                last_star = Some((at, item));
            }
            (Some(part), _) if fits(part, &items[item]) => (at, item) = (at + 1, item + 1),
            (_, Some((after_star, covered))) => {
                (at, item) = (after_star, covered + 1);
                last_star = Some((at, item));
            }
            (_, None) => return false,
        }
    }
    pattern[at..].iter().all(is_star)
}
