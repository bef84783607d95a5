//! Deciding whether a request may go on to an inspected host, and in what form. No input or output.

use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, Uri};

use super::credentials::{self, Key, Swap};
use super::{Inspector, Scheme};
use crate::common::text;
use crate::net::report::Refusal;
use crate::wire::rules::{Host, HttpRule, RequestPath, Target};

/// With these, a server may act on another method or path than the one that was checked.
/// Many servers take `_` for `-`.
const OVERRIDES: [&str; 6] = [
    "-method",
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];
const MAX_SHOWN_PATH: usize = 200;

/// Where one connection leads.
pub struct Destination<'a> {
    pub inspector: Option<&'a Inspector>,
    pub target: &'a Target,
    pub scheme: Scheme,
}

impl<'a> Destination<'a> {
    /// Checks a request, and makes it the one that the server is to get.
    pub fn vet<B>(&self, request: &mut Request<B>) -> Result<Vec<Swap<'a>>, Refusal> {
        self.check_destination(request)?;
        let path = self.check_rules(request)?;
        let query = request.uri().query().map(|query| format!("?{query}"));
        *request.uri_mut() = Uri::try_from(path + &query.unwrap_or_default())
            .map_err(|_| self.refusal("the path of a request is malformed"))?;

        // After any other switch, the requests could no longer be read.
        let headers = request.headers_mut();
        let is_websocket = |it: &HeaderValue| it.as_bytes().eq_ignore_ascii_case(b"websocket");
        if !headers.get_all(header::UPGRADE).iter().all(is_websocket) {
            headers.remove(header::UPGRADE);
        }
        let keys = self.keys();
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        // The mask cannot see into a compressed reply.
        headers.insert(
            header::ACCEPT_ENCODING,
            HeaderValue::from_static("identity"),
        );
        let swaps = credentials::swap(request, &keys).map_err(|place| {
            let variable = &keys[0].variable;
            self.refusal(format!("{place} holds a credential other than {variable}"))
        })?;
        match (swaps.first(), self.scheme) {
            (Some(swap), Scheme::Http) => Err(self.refusal(format!(
                "{} is never sent in clear text; use https",
                swap.key.variable
            ))),
            _ => Ok(swaps),
        }
    }

    fn check_destination<B>(&self, request: &Request<B>) -> Result<(), Refusal> {
        // One opens a tunnel, and the other repeats the request, credential and all.
        let method = request.method().as_str();
        if ["CONNECT", "TRACE", "TRACK"].contains(&method.to_ascii_uppercase().as_str()) {
            return Err(self.refusal(format!("{method} is not passed on")));
        }
        let hosts = request.headers().get_all(header::HOST).iter();
        let mut named: Vec<&str> = hosts.map(|it| it.to_str().unwrap_or_default()).collect();
        let has_one_host = named.len() == 1;
        named.extend(request.uri().authority().map(|it| it.as_str()));
        let is_target = |name: &&str| Host::parse(name).is_ok_and(|it| it.0 == self.target.host);
        match has_one_host && named.iter().all(is_target) {
            true => Ok(()),
            false => Err(self.refusal("a request does not name this host as its Host")),
        }
    }

    /// Returns the path to send: where rules apply, the very one that they matched.
    fn check_rules<B>(&self, request: &Request<B>) -> Result<String, Refusal> {
        let all = self.inspector.into_iter().flat_map(|it| &it.rules);
        let rules: Vec<&HttpRule> = all.filter(|it| it.host.covers(self.target)).collect();
        let (method, given) = (request.method(), request.uri().path());
        if rules.is_empty() {
            return Ok(given.to_owned());
        }
        if let Some(name) = find_override(request) {
            return Err(self.refusal(format!("{name} would get around its rules")));
        }
        let shown = |path: &str| text::escape(&path.as_bytes()[..path.len().min(MAX_SHOWN_PATH)]);
        let path = RequestPath::normalize(given)
            .ok_or_else(|| self.refusal(format!("the path {} is ambiguous", shown(given))))?;
        if rules.iter().any(|rule| rule.allows(method.as_str(), &path)) {
            return Ok(path.to_string());
        }
        Err(self.unmatched(method, &shown(&path.to_string())))
    }

    fn unmatched(&self, method: &Method, path: &str) -> Refusal {
        let rule = text::quote(format!("{method} {}{path}", self.target.rule()));
        (self.refusal(format!("no rule allows {method} {path}")))
            .allowed_by(format!("--allow-http {rule}"))
    }

    pub fn keys(&self) -> Vec<&'a Key> {
        let all = self.inspector.into_iter().flat_map(|it| &it.keys);
        all.filter(|key| key.host.covers(self.target)).collect()
    }

    fn refusal(&self, reason: impl std::fmt::Display) -> Refusal {
        Refusal::new(self.target, reason)
    }
}

fn find_override<B>(request: &Request<B>) -> Option<String> {
    let query = request.uri().query().unwrap_or_default();
    let query = percent_encoding::percent_decode_str(query).decode_utf8_lossy();
    let parameters = query
        .split(['&', ';'])
        .filter_map(|it| Some(it.split_once('=')?.0));
    let mut names = (request.headers().keys().map(|name| name.as_str())).chain(parameters);
    let is_override = |name: &&str| OVERRIDES.contains(&&*name.to_lowercase().replace('_', "-"));
    names.find(is_override).map(text::show)
}
