//! Serves one connection to an inspected host, checking each request before it goes on.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, OnceLock};

use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::TcpStream;

use super::server::{MAX_BUFFER, MAX_HEADERS, Server};
use super::watched::Watched;
use crate::common::secret::SecretBytes;
use crate::net::gateway::{Gateway, Upstream};
use crate::net::inspect::mask::{Mask, MaskedBody};
use crate::net::inspect::vet::Destination;
use crate::net::inspect::{Authority, Scheme};
use crate::net::lock;
use crate::net::report::{Event, Refusal};
use crate::wire::rules::Target;
use crate::wire::{Malformed, Screen};

type Reply = Response<Either<MaskedBody, Full<Bytes>>>;

struct Exchange {
    gateway: Arc<Gateway>,
    target: Target,
    scheme: Scheme,
    client: SocketAddr,
    /// The connection that the next request will use, or why there is none.
    server: Mutex<Option<Result<Server, Refusal>>>,
    /// Set before hyper gets the bytes that are at fault.
    fault: Arc<OnceLock<Malformed>>,
    websocket: Mutex<Option<(OnUpgrade, OnUpgrade)>>,
}

pub async fn serve(
    gateway: Arc<Gateway>,
    inner: TcpStream,
    upstream: Upstream,
    target: Target,
    scheme: Scheme,
) {
    let Ok(client) = inner.set_nodelay(true).and_then(|()| inner.peer_addr()) else {
        return;
    };
    let exchange = Exchange {
        gateway,
        target,
        scheme,
        client,
        server: Mutex::default(),
        fault: Arc::default(),
        websocket: Mutex::default(),
    };
    let greet = async {
        let server = Server::greet(upstream, &exchange.target, exchange.authority()).await;
        *lock(&exchange.server) = Some(server);
    };
    let Some(authority) = exchange.authority() else {
        greet.await;
        return exchange.serve_requests(inner).await;
    };
    // The program may end the run as soon as it has failed, so this does not wait for the server.
    let accept = async {
        let accepted = authority.accept(&exchange.target.host, inner).await;
        accepted.inspect_err(|error| exchange.report_handshake(error))
    };
    if let (Ok(inner), ()) = tokio::join!(accept, greet) {
        exchange.serve_requests(inner).await;
    }
}

impl Exchange {
    fn report_handshake(&self, error: &std::io::Error) {
        let reason = match error.get_ref().and_then(|it| it.downcast_ref()) {
            _ if error.kind() != std::io::ErrorKind::InvalidData => return,
            Some(rustls::Error::NoApplicationProtocol) => {
                "this host is spoken to in HTTP/1, which a program in the run does not offer"
            }
            Some(rustls::Error::PeerIncompatible(_)) => {
                "a program in the run offers no version or cipher of TLS that safebox has"
            }
            _ => "TLS with a program in the run failed; it must trust $SSL_CERT_FILE",
        };
        self.gateway.event_log.refuse(self.refusal(reason));
    }

    async fn serve_requests(&self, inner: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        // hyper would mend some ambiguous framing, and leave no trace of it.
        let (mut screen, fault) = (Screen::default(), self.fault.clone());
        let inner = TokioIo::new(Watched::new(inner, move |read| {
            let bytes = read?;
            if fault.get().is_none()
                && let Err(found) = screen.feed(bytes)
            {
                fault.get_or_init(|| found);
            }
            Ok(())
        }));
        let connection = Builder::new()
            .preserve_header_case(true)
            .auto_date_header(false)
            .max_buf_size(MAX_BUFFER)
            .max_headers(MAX_HEADERS)
            .serve_connection(inner, service_fn(|request| self.handle(request)));
        if connection
            .with_upgrades()
            .await
            .is_err_and(|it| it.is_parse())
        {
            let reason = self.fault.get().unwrap_or(&"this port carries only HTTP/1");
            self.gateway.event_log.refuse(self.refusal(reason));
        }
        let websocket = lock(&self.websocket).take();
        if let Some((client, server)) = websocket
            && let Ok((client, server)) = tokio::try_join!(client, server)
        {
            let _ = copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await;
        }
    }

    /// An error closes the client's connection, as the server closed the gateway's.
    async fn handle(&self, mut request: Request<Incoming>) -> hyper::Result<Reply> {
        if let Some(fault) = self.fault.get() {
            return Ok(self.refuse(StatusCode::BAD_REQUEST, self.refusal(fault)));
        }
        let destination = Destination {
            inspector: self.gateway.inspector.as_ref(),
            target: &self.target,
            scheme: self.scheme,
        };
        let swaps = match destination.vet(&mut request) {
            Ok(swaps) => swaps,
            Err(refusal) => return Ok(self.refuse(StatusCode::FORBIDDEN, refusal)),
        };
        let mut server = match self.ready_server().await {
            Ok(server) => server,
            Err(refusal) => return Ok(self.refuse(StatusCode::BAD_GATEWAY, refusal)),
        };
        for swap in &swaps {
            let (variable, target) = (swap.key.variable.clone(), self.target.clone());
            (self.gateway.event_log).record(Event::SecretUsed { variable, target });
        }
        server.address(&mut request, &self.target);
        let client_upgrade = hyper::upgrade::on(&mut request);
        let mut response = server.sender.send_request(request).await?;
        if server.may_quote_password(&response) {
            let mut bare = Response::new(Either::Right(format!("{}\n", response.status()).into()));
            *bare.status_mut() = response.status();
            return Ok(bare);
        } else if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            *lock(&self.websocket) = Some((client_upgrade, hyper::upgrade::on(&mut response)));
        }

        let keys = destination.keys();
        if !keys.is_empty() {
            // A cookie would come back as a credential that is not the user's.
            response.headers_mut().remove(header::SET_COOKIE);
        }
        let real = keys.iter().map(|key| key.real.clone());
        let encoded = swaps.into_iter().map(|swap| swap.encoded);
        let mask = Mask::new(
            real.chain(encoded)
                .chain(server.secret().map(SecretBytes::new)),
        );
        mask.apply_to_headers(response.headers_mut());
        response
            .extensions_mut()
            .remove::<hyper::ext::ReasonPhrase>();
        *lock(&self.server) = Some(Ok(server));
        Ok(response.map(|body| Either::Left(MaskedBody::new(body, mask))))
    }

    /// The kept connection, or a new one if the server has closed that.
    async fn ready_server(&self) -> Result<Server, Refusal> {
        let kept = lock(&self.server).take().transpose()?;
        if let Some(mut server) = kept
            && server.sender.ready().await.is_ok()
        {
            return Ok(server);
        }
        let upstream = self.gateway.dial(&self.target, self.client).await;
        let upstream = upstream.ok_or_else(|| self.refusal("the server cannot be reached"))?;
        Server::greet(upstream, &self.target, self.authority()).await
    }

    fn authority(&self) -> Option<&Authority> {
        let inspector = self.gateway.inspector.as_ref()?;
        (self.scheme == Scheme::Https).then_some(&inspector.authority)
    }

    fn refusal(&self, reason: impl std::fmt::Display) -> Refusal {
        Refusal::new(&self.target, reason)
    }

    fn refuse(&self, status: StatusCode, refusal: Refusal) -> Reply {
        let mut reply = Response::new(Either::Right(refusal.for_the_run().into()));
        self.gateway.event_log.refuse(refusal);
        *reply.status_mut() = status;
        let headers = reply.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        if status == StatusCode::BAD_REQUEST {
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        reply
    }
}
