//! Reads certificates and keys. Errors name the file and never quote it.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::model::{Error, limits};

/// Chosen explicitly, because the process-wide default belongs to the program that embeds this crate.
#[allow(
    deprecated,
    reason = "the provider that rustls prefers needs cmake to build"
)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// Reads a file and strips its byte-order marks, which would make the PEM parser skip a section. A concatenated bundle
/// can contain several.
pub(crate) fn read(what: &str, path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let most = limits::CREDENTIAL_FILE_BYTES;
    File::open(path)
        .and_then(|file| file.take(most as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            Error::invalid(format!(
                "cannot read the {what} {}: {error}",
                path.display()
            ))
        })?;
    if bytes.len() > most {
        let path = path.display();
        return Err(Error::limit(format!(
            "the {what} {path} is longer than the limit of {most} bytes"
        )));
    }
    let text = String::from_utf8_lossy(&bytes).replace('\u{feff}', "");
    Ok(text.into_bytes())
}

fn certificates(what: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    CertificateDer::pem_slice_iter(&read(what, path)?)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|found| !found.is_empty())
        .ok_or_else(|| {
            Error::invalid(format!(
                "the {what} {} holds no PEM certificate",
                path.display()
            ))
        })
}

pub(crate) fn authorities(path: &Path) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates("CA file", path)? {
        roots.add(certificate).map_err(|error| {
            Error::invalid(format!("bad certificate in {}: {error}", path.display()))
        })?;
    }
    Ok(roots)
}

/// A certificate chain with the key that belongs to it.
pub(crate) fn identity(cert: &Path, key: &Path) -> Result<CertifiedKey, Error> {
    let chain = certificates("certificate file", cert)?;
    let der = PrivateKeyDer::from_pem_slice(&read("key file", key)?).map_err(|_| {
        Error::invalid(format!(
            "the key file {} holds no unencrypted PEM private key",
            key.display()
        ))
    })?;
    CertifiedKey::from_der(chain, der, &provider()).map_err(|error| {
        Error::invalid(format!(
            "cannot use the key {} with the certificate {}: {error}",
            key.display(),
            cert.display()
        ))
    })
}

pub(crate) fn resolver(identity: CertifiedKey) -> Arc<SingleCertAndKey> {
    Arc::new(identity.into())
}

pub(crate) fn setup_failed(error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot set up TLS: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_hides_no_certificate_or_key() {
        let dir = tempfile::tempdir().unwrap();
        let [cert, key] = ["cert", "key"].map(|name| dir.path().join(name));
        let made = rcgen::generate_simple_self_signed(["m1".to_owned()]).unwrap();
        let marked = |text: String| format!("\u{feff}{text}");
        std::fs::write(&cert, marked(made.cert.pem()).repeat(2)).unwrap();
        std::fs::write(&key, marked(made.signing_key.serialize_pem())).unwrap();
        assert_eq!(authorities(&cert).unwrap().len(), 2);
        identity(&cert, &key).unwrap();
    }
}
