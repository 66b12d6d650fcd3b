//! Certificate authorities that nodes are to trust.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::field::Field;
use super::findings::shown;

const MAX_BYTES: u64 = 1 << 20;

/// Each certificate of a file, in PEM. Whatever else is in the file, such as a key, is left there.
pub(super) fn read(field: &Field) -> Vec<String> {
    let Some(path) = field.text() else { return Vec::new() };
    certificates(path).unwrap_or_else(|fault| {
        field.fault(format!("{} {fault}; name a file of PEM certificates", shown(path)));
        Vec::new()
    })
}

fn certificates(path: &str) -> Result<Vec<String>, String> {
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|it| it.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot be read: {error}"))? as u64 > MAX_BYTES {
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
