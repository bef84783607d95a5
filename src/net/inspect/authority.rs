//! A certificate authority that lasts for one run, and the host's own for the way onward.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{PrivatePkcs8KeyDer, ServerName};
use rustls::{ClientConfig, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use super::verifier::Verifier;
use crate::common::error::{Context, Result};
use crate::net::trust;
use crate::wire::rules::Host;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const HTTP_1: &[u8] = b"http/1.1";

/// The default curve, P-384, takes twenty times as long, at each start and each connection.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn authority_parameters() -> Result<CertificateParams, rcgen::Error> {
    let mut params = parameters("safebox: this run only", Vec::new())?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

pub struct Authority {
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
    host_bundle: Vec<u8>,
    onward: OnceLock<Result<TlsConnector, rustls::Error>>,
}

impl Authority {
    pub fn generate() -> Result<Self> {
        let generate = || {
            let (parameters, key) = (authority_parameters()?, new_key()?);
            Ok(Self {
                certificate: parameters.self_signed(&key)?.pem(),
                issuer: Issuer::new(parameters, key),
                host_bundle: trust::host_bundle(),
                onward: OnceLock::new(),
            })
        };
        (generate().map_err(io::Error::other::<rcgen::Error>))
            .context("cannot make the run's certificate")
    }

    /// What the run is to trust: this authority and the host's.
    pub fn bundle(&self) -> Vec<u8> {
        [self.certificate.as_bytes(), &self.host_bundle].concat()
    }

    /// Speaks TLS to the run as `host`.
    pub async fn accept(
        &self,
        host: &Host,
        stream: TcpStream,
    ) -> io::Result<server::TlsStream<TcpStream>> {
        let sign = || {
            let mut params = parameters("safebox gateway", vec![bare(host)])?;
            params.is_ca = IsCa::ExplicitNoCa;
            params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            params.use_authority_key_identifier_extension = true;
            let key = new_key()?;
            Ok((params.signed_by(&key, &self.issuer)?, key))
        };
        let (certificate, key) = sign().map_err(io::Error::other::<rcgen::Error>)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|config| {
                (config.with_no_client_auth())
                    .with_single_cert(vec![certificate.into()], key.into())
            })
            .map_err(io::Error::other)?;
        config.alpn_protocols = vec![HTTP_1.to_vec(), b"http/1.0".to_vec()];
        config.send_tls13_tickets = 0;
        TlsAcceptor::from(Arc::new(config)).accept(stream).await
    }

    /// Speaks TLS to the real `host`, whose certificate must be one that this machine trusts.
    pub async fn connect(
        &self,
        host: &Host,
        stream: TcpStream,
    ) -> io::Result<client::TlsStream<TcpStream>> {
        let connector = self.onward.get_or_init(|| {
            let verifier = Verifier::new(&self.host_bundle, provider())?;
            let config = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?;
            let mut config = (config
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(verifier)))
            .with_no_client_auth();
            config.alpn_protocols = vec![HTTP_1.to_vec()];
            Ok(Arc::new(config).into())
        });
        let connector = connector.clone().map_err(io::Error::other)?;
        let name = ServerName::try_from(bare(host)).map_err(io::Error::other)?;
        connector.connect(name, stream).await
    }
}

#[expect(
    deprecated,
    reason = "the post-quantum provider needs a large C library"
)]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn parameters(subject: &str, names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let now = rcgen::date_time_ymd(1970, 1, 1) + since_1970;
    (params.not_before, params.not_after) = (now - DAY, now + 365 * DAY);
    Ok(params)
}

/// Without the brackets of an IPv6 address.
fn bare(host: &Host) -> String {
    host.to_string().replace(['[', ']'], "")
}
