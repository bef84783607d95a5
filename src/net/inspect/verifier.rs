//! Checks a real server's certificate against those that the host trusts.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

/// rustls's own checks, but for one: like OpenSSL, it lets a server present a trusted authority's
/// certificate as its own. That is what `openssl req -x509` makes.
#[derive(Debug)]
pub struct Verifier {
    standard: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

impl Verifier {
    pub fn new(bundle: &[u8], provider: Arc<CryptoProvider>) -> Result<Self, Error> {
        let trusted: Vec<_> = CertificateDer::pem_slice_iter(bundle).flatten().collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let standard = WebPkiServerVerifier::builder_with_provider(roots.into(), provider)
            .build()
            .map_err(|_| CertificateError::UnknownIssuer)?;
        Ok(Self { standard, trusted })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match (self.standard).verify_server_cert(own, chain, name, ocsp, now) {
            // The dates have been checked by then, and the name has not.
            Err(Error::InvalidCertificate(CertificateError::Other(problem)))
                if problem.to_string() == "CaUsedAsEndEntity" && self.trusted.contains(own) =>
            {
                verify_server_name(&own.try_into()?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls12_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls13_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};

    use super::*;
    use crate::net::inspect::authority::provider;

    #[test]
    fn a_self_signed_server_must_be_trusted_current_and_rightly_named() {
        let [trusted, other] = [(); 2].map(|()| {
            let mut params = CertificateParams::new(["a.test".to_owned()]).unwrap();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.self_signed(&KeyPair::generate().unwrap()).unwrap()
        });
        let verifier = Verifier::new(trusted.pem().as_bytes(), provider()).unwrap();
        let accepts = |own: &rcgen::Certificate, name: &str, now| {
            let name = ServerName::try_from(name).unwrap();
            (verifier.verify_server_cert(own.der(), &[], &name, &[], now)).is_ok()
        };
        let (now, too_early) = (UnixTime::now(), UnixTime::since_unix_epoch(Duration::ZERO));
        assert!(accepts(&trusted, "a.test", now));
        assert!(!accepts(&trusted, "b.test", now));
        assert!(!accepts(&trusted, "a.test", too_early));
        assert!(!accepts(&other, "a.test", now));
    }
}
