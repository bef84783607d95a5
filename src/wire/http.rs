//! The head of an HTTP/1 request: whom it names, and where it ends (RFC 9112).

use super::Malformed;

const MAX_HEADERS: usize = 256;
const AMBIGUOUS: Malformed = "the length of its HTTP request is ambiguous";

pub struct Head {
    /// The Host header, and the authority in the request line.
    pub authorities: Vec<String>,
    /// None for a chunked body.
    pub body_length: Option<u64>,
    /// Whether another protocol may follow.
    pub may_switch: bool,
}

/// Whether a line that starts so could still prove to be a request line.
pub fn may_start_request(start: &[u8]) -> bool {
    let method = start.iter().take(32);
    method
        .skip_while(|byte| byte.is_ascii_whitespace())
        .take_while(|byte| !byte.is_ascii_whitespace())
        .all(|byte| byte.is_ascii_graphic())
}

/// Generous, so that what a lenient server would take for a request is read strictly here.
pub fn is_request_line(line: &[u8]) -> bool {
    let mut words = line.trim_ascii().rsplitn(2, u8::is_ascii_whitespace);
    let version = words.next().unwrap_or_default().to_ascii_uppercase();
    words.next().is_some() && version.starts_with(b"HTTP/") && line != b"PRI * HTTP/2.0\r\n"
}

pub fn parse_head(bytes: &[u8]) -> Result<Head, Malformed> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    if request.parse(bytes) != Ok(httparse::Status::Complete(bytes.len())) {
        return Err("its HTTP request is malformed");
    }
    let values = |name: &str| -> Vec<&[u8]> {
        let named = (request.headers.iter()).filter(|it| it.name.eq_ignore_ascii_case(name));
        named.map(|header| header.value).collect()
    };
    let mut authorities = match values("host")[..] {
        [] => Vec::new(),
        [host] => vec![String::from_utf8_lossy(host).into_owned()],
        _ => return Err("its HTTP request has two Host headers"),
    };
    let target = request.path.unwrap_or_default();
    if !target.starts_with('/') && target != "*" {
        let after_scheme = target.split_once("://").map_or(target, |(_, rest)| rest);
        authorities.extend(after_scheme.split(['/', '?']).next().map(str::to_owned));
    }
    let is_http_1_1 = request.version == Some(1);
    let body_length = match (
        &values("transfer-encoding")[..],
        &values("content-length")[..],
    ) {
        ([], []) => Some(0),
        ([], [length]) => Some(number(length, 10).ok_or(AMBIGUOUS)?),
        ([coding], []) if is_http_1_1 && coding.eq_ignore_ascii_case(b"chunked") => None,
        _ => return Err(AMBIGUOUS),
    };
    Ok(Head {
        authorities,
        body_length,
        may_switch: request.method == Some("CONNECT") || !values("upgrade").is_empty(),
    })
}

pub fn parse_chunk_size(line: &[u8]) -> Result<u64, Malformed> {
    (line.strip_suffix(b"\r\n"))
        .filter(|line| !line.contains(&b'\r'))
        .and_then(|line| line.split(|&byte| byte == b';').next())
        .and_then(|size| number(size.trim_ascii_end(), 16))
        .ok_or(AMBIGUOUS)
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    let digits = str::from_utf8(digits).ok()?;
    (u64::from_str_radix(digits, radix).ok()).filter(|_| !digits.starts_with('+'))
}
