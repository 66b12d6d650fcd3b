//! Certificate authorities that nodes are to trust.

use std::fs::File;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::field::Field;
use super::file::read_limited;
use super::findings::shown;

const MAX_BYTES: usize = 1 << 20;

/// Each certificate of a file, in PEM. Whatever else is in the file, such as a key, is left there.
pub(super) fn read(field: &Field) -> Vec<String> {
    let Some(path) = field.text() else { return Vec::new() };
    certificates(path).unwrap_or_else(|fault| {
        field.fault(format!("{} {fault}; name a file of PEM certificates", shown(path)));
        Vec::new()
    })
}

pub(super) fn certificates(path: &str) -> Result<Vec<String>, String> {
    let read = File::open(path).and_then(|file| read_limited(file, MAX_BYTES));
    let bytes = read.map_err(|error| format!("cannot be read: {error}"))?;
    if bytes.len() > MAX_BYTES {
        return Err("is larger than 1 MiB".into());
    }
    match CertificateDer::pem_slice_iter(&bytes).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found.iter().map(pem).collect()),
        _ => Err("has no certificate".into()),
    }
}

fn pem(certificate: &CertificateDer) -> String {
    let lines: String =
        certificate.chunks(48).map(|it| BASE64_STANDARD.encode(it) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
