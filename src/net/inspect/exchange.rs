//! Serves one connection to an inspected host, checking each request before it goes on.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, OnceLock};

use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::TcpStream;

use super::credentials::{self, Key, Swap};
use super::mask::{Mask, MaskedBody};
use super::server::{MAX_BUFFER, MAX_HEADERS, Server};
use super::watched::Watched;
use super::{Authority, Scheme};
use crate::common::text;
use crate::net::gateway::{Gateway, Upstream};
use crate::net::lock;
use crate::net::report::{Event, Refusal};
use crate::wire::rules::{Host, HttpRule, RequestPath, Target};
use crate::wire::{Malformed, Screen};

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
    match tokio::join!(authority.accept(&exchange.target.host, inner), greet).0 {
        Ok(inner) => exchange.serve_requests(inner).await,
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            let reason = "TLS with a program in the run failed; it must trust $SSL_CERT_FILE";
            (exchange.gateway.event_log).refuse(exchange.refusal(reason));
        }
        Err(_) => {}
    }
}

impl Exchange {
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
        let swaps = match self.vet(&mut request) {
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

        let keys = self.keys();
        if !keys.is_empty() {
            // A cookie would come back as a credential that is not the user's.
            response.headers_mut().remove(header::SET_COOKIE);
        }
        let real = keys.iter().map(|key| key.real.clone());
        let encoded = swaps.into_iter().map(|swap| swap.encoded);
        let mask = Mask::new(real.chain(encoded).chain(server.secret()));
        mask.apply_to_headers(response.headers_mut());
        response
            .extensions_mut()
            .remove::<hyper::ext::ReasonPhrase>();
        *lock(&self.server) = Some(Ok(server));
        Ok(response.map(|body| Either::Left(MaskedBody::new(body, mask))))
    }

    /// Checks a request, and makes it the one that the server is to get.
    fn vet(&self, request: &mut Request<Incoming>) -> Result<Vec<Swap<'_>>, Refusal> {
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

    fn check_destination(&self, request: &Request<Incoming>) -> Result<(), Refusal> {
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
    fn check_rules(&self, request: &Request<Incoming>) -> Result<String, Refusal> {
        let all = self.gateway.inspector.iter().flat_map(|it| &it.rules);
        let rules: Vec<&HttpRule> = all.filter(|it| it.host.covers(&self.target)).collect();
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

    fn keys(&self) -> Vec<&Key> {
        let all = self.gateway.inspector.iter().flat_map(|it| &it.keys);
        all.filter(|key| key.host.covers(&self.target)).collect()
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

fn find_override(request: &Request<Incoming>) -> Option<String> {
    let query = request.uri().query().unwrap_or_default();
    let query = percent_encoding::percent_decode_str(query).decode_utf8_lossy();
    let parameters = query
        .split(['&', ';'])
        .filter_map(|it| Some(it.split_once('=')?.0));
    let mut names = (request.headers().keys().map(|name| name.as_str())).chain(parameters);
    let is_override = |name: &&str| OVERRIDES.contains(&&*name.to_lowercase().replace('_', "-"));
    names.find(is_override).map(text::show)
}
