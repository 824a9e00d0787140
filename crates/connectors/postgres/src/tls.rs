//! libpq's `sslmode`, on rustls.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tidemill_model::{Error, Result};
use tokio_postgres::config::SslMode;

pub(crate) struct Tls {
    mode: SslMode,
    checks_issuer: bool,
    checks_name: bool,
    /// With none, the system's.
    roots: Option<PathBuf>,
    certificate_and_key: Option<(String, String)>,
}

impl Tls {
    pub(crate) fn new(mut take: impl FnMut(&str) -> Option<String>) -> Result<Self> {
        let roots = take("sslrootcert");
        let uses_system = roots.as_deref() == Some("system");
        let word = take("sslmode").unwrap_or(if uses_system { "verify-full" } else { "prefer" }.into());
        let (mode, checks_issuer) = match word.as_str() {
            "disable" => (SslMode::Disable, false),
            "allow" | "prefer" => (SslMode::Prefer, roots.is_some()),
            "require" => (SslMode::Require, roots.is_some()),
            "verify-ca" | "verify-full" => (SslMode::Require, true),
            _ => {
                let error = Error::invalid(format!("there is no sslmode {word:?}"));
                return Err(error.remedy("use disable, prefer, require, verify-ca or verify-full"));
            }
        };
        let usual = || Some(std::env::home_dir()?.join(".postgresql/root.crt")).filter(|path| path.exists());
        let roots = roots.map(PathBuf::from).or_else(usual).filter(|_| !uses_system);
        // Anyone can get a certificate from a public authority, so there the name is all that counts.
        let checks_name = word == "verify-full" || checks_issuer && roots.is_none();
        Ok(Self { mode, checks_issuer, checks_name, roots, certificate_and_key: take("sslcert").zip(take("sslkey")) })
    }

    pub(crate) fn mode(&self) -> SslMode {
        self.mode
    }

    pub(crate) fn config(&self) -> Result<ClientConfig> {
        let trusted = match &self.roots {
            _ if !self.checks_issuer => None,
            Some(path) => Some(certificates(path.as_ref(), "sslrootcert")?),
            None => Some(rustls_native_certs::load_native_certs().certs),
        };
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier =
            Verifier { trusted, checks_name: self.checks_name, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Error::internal)?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.certificate_and_key {
            Some((certificate, path)) => {
                let unusable = |why: &dyn std::fmt::Display| Error::invalid(format!("sslkey {path}: {why}"));
                let key = PrivateKeyDer::from_pem_file(path).map_err(|error| unusable(&error))?;
                builder
                    .with_client_auth_cert(certificates(certificate.as_ref(), "sslcert")?, key)
                    .map_err(|error| unusable(&error))?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(config)
    }
}

/// What binds a login to the server's certificate. Its signature decides the hash (RFC 5929).
pub(crate) fn binding_hash(certificate: &CertificateDer) -> Option<Vec<u8>> {
    use ::aws_lc_rs::digest::{SHA256, SHA384, SHA512, digest};
    use x509_cert::der::Decode;
    let hash = match x509_cert::Certificate::from_der(certificate).ok()?.signature_algorithm().oid.to_string().as_str()
    {
        // With RSA, and with ECDSA.
        "1.2.840.113549.1.1.12" | "1.2.840.10045.4.3.3" => &SHA384,
        "1.2.840.113549.1.1.13" | "1.2.840.10045.4.3.4" => &SHA512,
        _ => &SHA256,
    };
    Some(digest(hash, certificate).as_ref().to_vec())
}

fn certificates(path: &std::path::Path, parameter: &str) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| Error::invalid(format!("{parameter} {}: {error}", path.display())).remedy("name a PEM file"))
}

#[derive(Debug)]
struct Verifier {
    trusted: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        if let Some(trusted) = &self.trusted {
            let parsed = ParsedCertificate::try_from(certificate)?;
            // A self-signed certificate that is itself the root is how PostgreSQL's manual sets up TLS.
            if !trusted.contains(certificate) {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(trusted.iter().cloned());
                verify_server_cert_signed_by_trust_anchor(&parsed, &roots, chain, now, self.algorithms.all)?;
            }
            if self.checks_name && !has_only_common_name(certificate, name) {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.signature(|| verify_tls12_signature(message, certificate, signed, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        self.signature(|| verify_tls13_signature(message, certificate, signed, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    /// Where any certificate will do, its signature proves nothing, and an old (X.509 v1) one could not be parsed.
    fn signature(&self, verify: impl FnOnce() -> Verdict<HandshakeSignatureValid>) -> Verdict<HandshakeSignatureValid> {
        if self.trusted.is_some() { verify() } else { Ok(HandshakeSignatureValid::assertion()) }
    }
}

/// As in libpq, a certificate that lists no host names goes by its subject's common name.
fn has_only_common_name(certificate: &CertificateDer, name: &ServerName) -> bool {
    /// The attribute's id in DER. Its string's tag, length and text follow.
    const COMMON_NAME: &[u8] = &[6, 3, 0x55, 4, 3];
    let Ok(parsed) = webpki::EndEntityCert::try_from(certificate) else { return false };
    let (subject, name) = (parsed.subject(), name.to_str());
    let mut attributes = (0..subject.len()).filter_map(|at| subject[at..].strip_prefix(COMMON_NAME));
    let common = attributes.next().and_then(|rest| rest.get(2..2 + usize::from(*rest.get(1)?)));
    parsed.valid_dns_names().next().is_none()
        && common.is_some_and(|common| common.eq_ignore_ascii_case(name.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_bound_by_the_hash_of_its_signature() {
        for (signature, bytes) in [(&rcgen::PKCS_ECDSA_P256_SHA256, 32), (&rcgen::PKCS_ECDSA_P384_SHA384, 48)] {
            let key = rcgen::KeyPair::generate_for(signature).unwrap();
            let certificate = rcgen::CertificateParams::default().self_signed(&key).unwrap();
            assert_eq!(binding_hash(certificate.der()).unwrap().len(), bytes);
        }
    }

    #[test]
    fn the_common_name_counts_only_where_no_host_is_listed() {
        for (listed, host, expected) in
            [(None, "DB.example", true), (None, "other.example", false), (Some("listed.example"), "db.example", false)]
        {
            let mut request = rcgen::CertificateParams::new(Vec::from_iter(listed.map(String::from))).unwrap();
            request.distinguished_name.push(rcgen::DnType::CommonName, "db.example");
            let certificate = request.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap();
            assert_eq!(has_only_common_name(certificate.der(), &host.try_into().unwrap()), expected, "{host}");
        }
    }
}
