//! Encrypts what the store must not hold in the clear, with AES-256-GCM and a key that is not in the store.

use std::sync::OnceLock;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::digest::{SHA256, digest};
use secrecy::{ExposeSecret, SecretString};
use tidemill_model::{At, Error, Result};

use crate::Home;

const KEY_VARIABLE: &str = "TIDEMILL_KEY";
const CHECK_FILE: &str = "key.check";

pub(crate) struct Vault {
    home: Home,
    key: OnceLock<Key>,
}

struct Key {
    cipher: RandomizedNonceKey,
    /// Tells it from any other key, and gives nothing away.
    check: String,
}

impl Vault {
    /// A key in the environment is checked at once; the key file is read, or made, when first needed.
    pub fn new(home: &Home) -> Result<Self> {
        let given = std::env::var_os(KEY_VARIABLE).filter(|key| !key.is_empty());
        let key = given.map(|key| parse(&key.to_string_lossy()).at(KEY_VARIABLE)).transpose()?;
        Ok(Self { home: home.clone(), key: key.map_or_default(OnceLock::from) })
    }

    fn key(&self, file: impl FnOnce(&Home, &str) -> Result<SecretString>) -> Result<&Key> {
        if let Some(key) = self.key.get() {
            return Ok(key);
        }
        let key = parse(file(&self.home, "key")?.expose_secret());
        let key = key.map_err(|error| error.at(self.home.dir().join("key").display()))?;
        Ok(self.key.get_or_init(|| key))
    }

    /// The key that this home has used so far. With two, no server could read all of the store.
    fn sealing_key(&self) -> Result<&Key> {
        let is_first = !self.home.dir().join(CHECK_FILE).exists();
        let remedy = format!(
            "give that key as {KEY_VARIABLE} or as the home's `key` file; if it is lost, delete `{CHECK_FILE}` and store each credential again"
        );
        let key = self.key(if is_first { Home::random_file } else { Home::read });
        let key = key
            .map_err(|error| if is_first { error } else { error.at("this home has a key already").remedy(&remedy) })?;
        match self.home.file_or(CHECK_FILE, || Ok(key.check.clone()))?.expose_secret() == key.check {
            true => Ok(key),
            false => Err(Error::precondition("this home has another key already").remedy(remedy)),
        }
    }

    /// Makes sure that all who use a shared store have one key. A wrong one leaves no trace in the home.
    pub fn agree_with(&self, store: &tidemill_store::Store) -> Result<()> {
        let agreed = match store.setting("key", None)? {
            None => store.setting("key", Some(&self.sealing_key()?.check))?,
            agreed => agreed,
        };
        match self.key(Home::read).is_ok_and(|key| Some(&key.check) == agreed.as_ref()) {
            true => Ok(()),
            false => Err(Error::precondition("the store has a key that this process lacks").remedy(format!(
                "give every server and worker the same {KEY_VARIABLE}, or a copy of the first one's `key` file"
            ))),
        }
    }

    /// The result opens only under the same `name`, so that one secret cannot be passed off as another.
    pub fn seal(&self, name: &str, text: &str) -> Result<Vec<u8>> {
        let mut sealed = text.as_bytes().to_vec();
        let nonce = self.sealing_key()?.cipher.seal_in_place_append_tag(Aad::from(name), &mut sealed);
        sealed.extend(nonce.map_err(Error::internal)?.as_ref());
        Ok(sealed)
    }

    pub fn open(&self, name: &str, mut sealed: Vec<u8>) -> Result<SecretString> {
        let remedy =
            format!("put back the `key` file or the {KEY_VARIABLE} that it was stored with, or store it again");
        let key =
            self.key(Home::read).map_err(|error| error.at(format_args!("can't decrypt {name}")).remedy(&remedy))?;
        let opened = sealed.split_last_chunk_mut::<NONCE_LEN>().and_then(|(text, nonce)| {
            let text = key.cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), text).ok()?;
            str::from_utf8(text).ok().map(Into::into)
        });
        opened.ok_or_else(|| Error::precondition(format!("{name} was encrypted with another key")).remedy(remedy))
    }
}

fn parse(digits: &str) -> Result<Key> {
    let key = hex::decode(digits.trim()).ok().and_then(|key| {
        let check = hex::encode(&digest(&SHA256, &key).as_ref()[..8]);
        Some(Key { cipher: RandomizedNonceKey::new(&AES_256_GCM, &key).ok()?, check })
    });
    key.ok_or_else(|| Error::invalid("a key is 64 hex digits").remedy("`openssl rand -hex 32` makes one"))
}
