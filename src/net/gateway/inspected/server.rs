//! The connection onward to an inspected host's real server.

use std::io;

use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{ACCEPT_ENCODING, CONTENT_TYPE, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use super::watched::Watched;
use crate::common::error::cause;
use crate::net::gateway::{Forwarding, Upstream, in_time};
use crate::net::inspect::Authority;
use crate::net::report::Refusal;
use crate::wire::rules::Target;

/// Bounds what hyper holds of a head or a body, in each direction.
pub const MAX_BUFFER: usize = 128 * 1024;
pub const MAX_HEADERS: usize = 256;

pub struct Server {
    pub sender: SendRequest<Incoming>,
    forwarding: Option<Forwarding>,
}

impl Server {
    /// Speaks TLS if there is an authority to check the server with.
    pub async fn greet(
        upstream: Upstream,
        target: &Target,
        authority: Option<&Authority>,
    ) -> Result<Self, Refusal> {
        let Upstream { stream, forwarding } = upstream;
        let _ = stream.set_nodelay(true);
        let sender = match authority {
            Some(authority) => match in_time(authority.connect(&target.host, stream)).await {
                Ok(stream) => handshake(Watched::new(stream, accept_abrupt_end)).await,
                Err(error) => Err(error),
            },
            None => handshake(stream).await,
        };
        let sender = sender.map_err(|error| Refusal::new(target, explain(&error)))?;
        Ok(Self { sender, forwarding })
    }

    /// A proxy that makes no tunnel needs the whole URL, and its password, in each request.
    pub fn address(&self, request: &mut Request<Incoming>, target: &Target) {
        let Some(forwarding) = &self.forwarding else {
            return;
        };
        if let Ok(url) = Uri::try_from(format!("http://{}{}", target.host, request.uri())) {
            *request.uri_mut() = url;
        }
        if let Some(value) = forwarding.authorization.clone() {
            let headers = request.headers_mut();
            headers.insert(PROXY_AUTHORIZATION, value);
            headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
    }

    /// Whether this may be the proxy's own error page, which can quote the request in any encoding.
    pub fn may_quote_password(&self, response: &Response<Incoming>) -> bool {
        let kind = response.headers().get(CONTENT_TYPE);
        let is_json = kind.is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
        self.secret().is_some() && response.status().as_u16() >= 400 && !is_json
    }

    /// The proxy's password, as the requests carry it.
    pub fn secret(&self) -> Option<Vec<u8>> {
        let value = self.forwarding.as_ref()?.authorization.as_ref()?;
        value.as_bytes().strip_prefix(b"Basic ").map(<[u8]>::to_vec)
    }
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> io::Result<SendRequest<Incoming>> {
    let handshake = Builder::new()
        .preserve_header_case(true)
        .max_buf_size(MAX_BUFFER)
        .max_headers(MAX_HEADERS)
        .handshake(TokioIo::new(stream));
    let (sender, connection) = handshake.await.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

/// Many servers close without ending TLS. hyper still notices a body that is cut short.
fn accept_abrupt_end(read: io::Result<&[u8]>) -> io::Result<()> {
    match read {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
        _ => Ok(()),
    }
}

fn explain(error: &io::Error) -> String {
    match error.get_ref().and_then(|it| it.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(problem)) => format!(
            "the server's certificate is not valid ({}), so nothing was sent; \
             to trust a private authority, set SSL_CERT_FILE on the host",
            crate::common::text::show(problem.to_string())
        ),
        _ => format!("TLS with the server failed: {}", cause(error)),
    }
}
