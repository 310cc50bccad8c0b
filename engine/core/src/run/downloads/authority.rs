//! The certificate authority that a stage with downloads trusts.
//!
//! Its certificate must be the same in every run, or no step that reads it would be replayed. So its key is fixed,
//! and signs with Ed25519, which uses no chance. That key is no secret, and protects nothing: the only server that a
//! stage can reach is engine.

use std::sync::Arc;

use anyhow::Result;
use engine_store::Digest;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

/// What comes before the 32 bytes of an Ed25519 key in PKCS #8, as in RFC 8410.
const PKCS8: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

fn authority() -> Result<CertifiedIssuer<'static, KeyPair>> {
    let key = [PKCS8, Digest::of(b"engine's authority").as_ref()].concat();
    let key = KeyPair::from_pkcs8_der_and_sign_algo(&key.into(), &rcgen::PKCS_ED25519)?;
    let mut facts = CertificateParams::default();
    facts.distinguished_name.push(DnType::CommonName, "engine, for its sandbox alone");
    facts.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    facts.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(CertifiedIssuer::self_signed(facts, key)?)
}

/// In PEM form.
pub(in crate::run) fn certificate() -> Result<String> {
    Ok(authority()?.pem())
}

/// For a server of this name.
pub(super) fn server(name: &str) -> Result<Arc<ServerConfig>> {
    let (key, mut facts) = (KeyPair::generate()?, CertificateParams::new([name.to_owned()])?);
    facts.distinguished_name.push(DnType::CommonName, "engine");
    facts.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // Python has required it since 3.13.
    facts.use_authority_key_identifier_extension = true;
    let chain = vec![facts.signed_by(&key, &*authority()?)?.der().clone()];
    #[allow(deprecated, reason = "the HTTP client uses ring too, and says why")]
    let settings = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let settings = settings.with_safe_default_protocol_versions()?.with_no_client_auth();
    Ok(settings.with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?.into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_certificate_is_the_same_every_time() {
        assert_eq!(super::certificate().unwrap(), super::certificate().unwrap());
    }
}
