//! Swaps a stand-in for the real value, and finds credentials that are not the user's.

use std::os::unix::ffi::OsStringExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Request;
use hyper::header::{COOKIE, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::common::error::{Context, Error, Result};
use crate::common::secret::SecretBytes;
use crate::common::text;
use crate::wire::rules::{HostRule, Secret};

/// The last word of a header's name that marks it as a credential.
const CREDENTIAL_WORDS: [&str; 12] = [
    "authorization",
    "authentication",
    "auth",
    "key",
    "apikey",
    "token",
    "authtoken",
    "secret",
    "password",
    "credential",
    "credentials",
    "jwt",
];
/// Headers that authenticate a request, after any `x-`. A server may store or repeat others.
const AUTHENTICATION_HEADERS: [&str; 16] = [
    "authorization",
    "api-key",
    "apikey",
    "api-token",
    "auth-token",
    "access-token",
    "auth-key",
    "goog-api-key",
    "private-token",
    "job-token",
    "vault-token",
    "ocp-apim-subscription-key",
    "subscription-token",
    "xi-api-key",
    "dd-api-key",
    "figma-token",
];
/// Words that show such a name to be about something else.
const OTHER_WORDS: [&str; 9] = [
    "idempotency",
    "websocket",
    "csrf",
    "xsrf",
    "page",
    "continuation",
    "partition",
    "cache",
    "routing",
];
/// Query parameters that carry a credential, without `-` and `_`.
const CREDENTIAL_PARAMETERS: [&str; 11] = [
    "key",
    "apikey",
    "token",
    "accesstoken",
    "authtoken",
    "oauthtoken",
    "privatetoken",
    "clientsecret",
    "password",
    "xamzcredential",
    "xgoogcredential",
];
/// What services expect as the password when the key is the user name.
const BLANK_PASSWORDS: [&str; 5] = ["", "x", "X", "x-oauth-basic", "api_token"];
/// A longer user name could itself be a key, unless it is an e-mail address.
const MAX_USER_NAME: usize = 24;
const MAX_SCHEME: usize = 16;

pub struct Key {
    pub variable: String,
    pub host: HostRule,
    pub stand_in: String,
    pub real: SecretBytes,
}

impl Key {
    pub fn read(secret: &Secret, stand_in: String) -> Result<Self> {
        Ok(Self {
            variable: secret.variable.clone(),
            host: secret.host.clone(),
            stand_in,
            real: read_variable(&secret.variable)?,
        })
    }
}

/// Its end is fixed, because claude asks to approve each key that ends differently.
pub fn stand_in() -> Result<String> {
    let mut random = [0; 16];
    getrandom(&mut random, GetRandomFlags::empty()).context("cannot make a stand-in")?;
    let random = u128::from_ne_bytes(random);
    Ok(format!("safebox-{random:032x}-stand-in-for-secret"))
}

fn read_variable(variable: &str) -> Result<SecretBytes> {
    let failure = |why| Error::new(format!("cannot protect {variable}: it is {why}"));
    let value = std::env::var_os(variable).map(|value| SecretBytes::new(value.into_vec()));
    let value = value.as_ref().map(|value| value.expose().trim_ascii());
    let Some(value) = value.filter(|value| !value.is_empty()) else {
        return Err(failure("not set").hint(format!("export {variable} before `safebox run`")));
    };
    match value.iter().any(u8::is_ascii_control) {
        true => Err(failure(
            "more than one line of text, so no header can carry it",
        )),
        false => Ok(SecretBytes::new(value)),
    }
}

/// A real value that was put into a request.
pub struct Swap<'a> {
    pub key: &'a Key,
    /// As the header has it.
    pub encoded: SecretBytes,
}

/// Puts the real values in. Fails, naming the place, if the request has any other credential.
pub fn swap<'a, B>(request: &mut Request<B>, keys: &[&'a Key]) -> Result<Vec<Swap<'a>>, String> {
    for parameter in request.uri().query().unwrap_or_default().split(['&', ';']) {
        let parameter = percent_decode_str(parameter).decode_utf8_lossy();
        let (name, value) = parameter.split_once('=').unwrap_or_default();
        let word = name.to_ascii_lowercase().replace(['-', '_', '[', ']'], "");
        let is_ours = value.is_empty() || keys.iter().any(|key| key.stand_in == value);
        if CREDENTIAL_PARAMETERS.contains(&word.as_str()) && !is_ours {
            return Err(format!("the {} parameter", text::quote(name)));
        }
    }
    let mut swaps = Vec::new();
    for (name, value) in request.headers_mut() {
        if !carries_credential(name) || is_blank(value) {
            continue;
        }
        let foreign = || format!("the {name} header");
        let text = value.to_str().map_err(|_| foreign())?;
        let (front, credential) = split_scheme(text);
        let (key, encoded) = (keys.iter())
            .find_map(|&key| Some((key, real_credential(front, credential, key)?)))
            .ok_or_else(foreign)?;
        let bare_name = name.as_str().strip_prefix("x-").unwrap_or(name.as_str());
        if !AUTHENTICATION_HEADERS.contains(&bare_name) {
            continue;
        }
        let swapped = HeaderValue::from_bytes(&[front.as_bytes(), encoded.expose()].concat());
        *value = swapped.map_err(|_| foreign())?;
        swaps.push(Swap { key, encoded });
    }
    Ok(swaps)
}

fn carries_credential(name: &HeaderName) -> bool {
    let mut words = name.as_str().rsplit(['-', '_']);
    let is_marked = (words.next()).is_some_and(|last| CREDENTIAL_WORDS.contains(&last));
    name == COOKIE || is_marked && !words.any(|word| OTHER_WORDS.contains(&word))
}

/// Some clients send the header of a credential that they do not have.
fn is_blank(value: &HeaderValue) -> bool {
    value.is_empty() || value.as_bytes().eq_ignore_ascii_case(b"bearer")
}

/// Parts `Bearer ` from what follows it. A word too long for a scheme could be a credential.
fn split_scheme(value: &str) -> (&str, &str) {
    let is_scheme = |word: &str| {
        word.len() <= MAX_SCHEME
            && word
                .bytes()
                .all(|it| it.is_ascii_alphabetic() || it == b'-')
    };
    match value.split_once(' ') {
        Some((word, rest)) if is_scheme(word) => value.split_at(value.len() - rest.trim().len()),
        _ => ("", value),
    }
}

fn real_credential(scheme: &str, credential: &str, key: &Key) -> Option<SecretBytes> {
    if credential == key.stand_in {
        return Some(key.real.clone());
    } else if !scheme.trim().eq_ignore_ascii_case("basic") {
        return None;
    }
    let pair = String::from_utf8(BASE64_STANDARD.decode(credential).ok()?).ok()?;
    let is_name = |user: &str| user.len() <= MAX_USER_NAME || user.contains('@');
    let real = match pair.split_once(':')? {
        (user, password) if password == key.stand_in && is_name(user) => {
            [user.as_bytes(), b":", key.real.expose()].concat()
        }
        (user, password) if user == key.stand_in && BLANK_PASSWORDS.contains(&password) => {
            [key.real.expose(), b":", password.as_bytes()].concat()
        }
        _ => return None,
    };
    Some(SecretBytes::new(
        BASE64_STANDARD.encode(SecretBytes::new(real).expose()),
    ))
}
