//! Encrypts what the store must not hold in the clear, with AES-256-GCM and a key that is not in the store.

use std::sync::OnceLock;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use secrecy::{ExposeSecret, SecretString};
use tidemill_model::{Error, Result};

use crate::Home;

const KEY_VARIABLE: &str = "TIDEMILL_KEY";

pub(crate) struct Vault {
    home: Home,
    key: OnceLock<RandomizedNonceKey>,
}

impl Vault {
    /// A key in the environment is checked at once; the key file is read, or made, when first needed.
    pub fn new(home: &Home) -> Result<Self> {
        let given = std::env::var_os(KEY_VARIABLE).filter(|key| !key.is_empty());
        let key = given.map(|key| parse(&key.to_string_lossy()).map_err(|error| error.at(KEY_VARIABLE))).transpose()?;
        Ok(Self { home: home.clone(), key: key.map(OnceLock::from).unwrap_or_default() })
    }

    fn key(&self, file: impl FnOnce(&Home, &str) -> Result<SecretString>) -> Result<&RandomizedNonceKey> {
        if let Some(key) = self.key.get() {
            return Ok(key);
        }
        let key = parse(file(&self.home, "key")?.expose_secret());
        let key = key.map_err(|error| error.at(self.home.dir().join("key").display()))?;
        Ok(self.key.get_or_init(|| key))
    }

    /// The result opens only under the same `name`, so that one secret cannot be passed off as another.
    pub fn seal(&self, name: &str, text: &str) -> Result<Vec<u8>> {
        let mut sealed = text.as_bytes().to_vec();
        let nonce = self.key(Home::random_file)?.seal_in_place_append_tag(Aad::from(name), &mut sealed);
        sealed.extend(nonce.map_err(Error::internal)?.as_ref());
        Ok(sealed)
    }

    pub fn open(&self, name: &str, mut sealed: Vec<u8>) -> Result<SecretString> {
        let remedy =
            format!("put back the `key` file or the {KEY_VARIABLE} that it was stored with, or store it again");
        let key =
            self.key(Home::read).map_err(|error| error.at(format_args!("can't decrypt {name}")).remedy(&remedy))?;
        let opened = sealed.split_last_chunk_mut::<NONCE_LEN>().and_then(|(text, nonce)| {
            let text = key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), text).ok()?;
            str::from_utf8(text).ok().map(Into::into)
        });
        opened.ok_or_else(|| Error::precondition(format!("{name} was encrypted with another key")).remedy(remedy))
    }
}

fn parse(digits: &str) -> Result<RandomizedNonceKey> {
    let key = hex::decode(digits.trim()).ok().and_then(|key| RandomizedNonceKey::new(&AES_256_GCM, &key).ok());
    key.ok_or_else(|| Error::invalid("a key is 64 hex digits").remedy("`openssl rand -hex 32` makes one"))
}
