//! What a certificate says about its holder.

use super::Role;

/// The least privileged role among the subject's organisational units.
pub(super) fn role(der: &[u8]) -> Option<Role> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    let units = certificate.subject().iter_organizational_unit();
    units
        .filter_map(|unit| Role::named(unit.as_str().ok()?))
        .min()
}

/// When it expires, in seconds since 1970.
pub(super) fn not_after(der: &[u8]) -> Option<i64> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    Some(certificate.validity().not_after.timestamp())
}
