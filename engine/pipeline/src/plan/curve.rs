//! CURVE keys, as people write them and as files hold them.

use std::fmt;

/// A public or secret key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CurveKey(pub [u8; 32]);

impl CurveKey {
    /// Reads the 40 characters of a key in Z85.
    pub fn parse(text: &str) -> Option<Self> {
        let bytes = z85::decode(text).ok().filter(|bytes| z85::encode(bytes) == text)?;
        bytes.try_into().ok().map(Self)
    }

    /// The key in Z85.
    pub fn text(&self) -> String {
        z85::encode(self.0)
    }
}

/// It may be a secret.
impl fmt::Debug for CurveKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CurveKey")
    }
}

/// Someone's keys.
#[derive(Clone, Copy, Debug)]
pub struct KeyPair {
    /// The one to give out.
    pub public: CurveKey,
    /// The one to keep.
    pub secret: CurveKey,
}

impl KeyPair {
    /// Reads a secret certificate, as `starplane keygen`, pyzmq and CZMQ write them.
    pub fn parse(certificate: &str) -> Option<Self> {
        let key = |name| {
            let settings = certificate.lines().filter_map(|line| line.split_once('='));
            let (_, value) = settings.into_iter().find(|(key, _)| key.trim() == name)?;
            CurveKey::parse(value.trim().trim_matches(['"', '\'']))
        };
        Some(Self { public: key("public-key")?, secret: key("secret-key")? })
    }

    /// The secret certificate.
    pub fn certificate(&self) -> String {
        let (public, secret) = (self.public.text(), self.secret.text());
        format!(
            "#   A ZeroMQ CURVE secret certificate. Give out only its public key.\n\
             metadata\n    version = \"1\"\n\
             curve\n    public-key = \"{public}\"\n    secret-key = \"{secret}\"\n"
        )
    }
}
