use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use crate::{Api, Error, Name, Result};

/// A database or a place for files: the `spec` of a Source or a Destination.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a mapping with a url")]
pub struct Endpoint {
    /// `postgres://…`, `mysql://…`, `sqlite:…`, `s3://…`, `gs://…`, `az://…`, or the path of a file, a folder or a glob.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<Credential>,
    /// For a Source with no `url`: a REST API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<Box<Api>>,
    /// The database's password, in place of one in the URL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<Credential>,
    /// The format of files. Default: by their extension, and Parquet for a folder that is written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<Format>,
    /// For an object store: its keys, or `instance` for those of the machine. Default: keys from the environment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Keys>,
    /// The region of S3.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// The URL of an object store that is not at its maker's usual one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// The most connections that all runs of a process hold to it together. Default: 4.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_connections: Option<NonZeroU16>,
}

impl Endpoint {
    pub fn at(url: String, format: Option<Format>) -> Self {
        let url = Some(Credential::Text(url));
        Self {
            url,
            http: None,
            password: None,
            format,
            credentials: None,
            region: None,
            endpoint: None,
            max_connections: None,
        }
    }

    /// The `url`, if it is a path, which may hold `${name}`. One that is looked up as a credential holds none.
    pub fn path(&self) -> Option<&str> {
        let Some(Credential::Text(url)) = &self.url else { return None };
        Location::parse(url, Path::new("")).ok()?.path_mut().map(|_| url.as_str())
    }

    /// Its texts that may hold `${name}`.
    pub fn templates(&self) -> impl Iterator<Item = &str> {
        self.path().into_iter().chain(self.http.iter().flat_map(|api| api.templates()))
    }

    /// Its password and keys.
    pub fn secrets_mut(&mut self) -> impl Iterator<Item = (&str, &mut Credential)> {
        let keys = if let Some(Keys::Given(keys)) = &mut self.credentials { Some(keys) } else { None };
        let keys = keys.into_iter().flatten().map(|(name, key)| (name.as_str(), key));
        self.password.iter_mut().map(|password| ("", password)).chain(keys)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    rename_all = "lowercase",
    expecting = "expected `instance`, or keys such as { accessKeyId: …, secretAccessKey: … }"
)]
pub enum Keys {
    Instance,
    #[serde(untagged)]
    Given(BTreeMap<String, Credential>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Csv,
    Tsv,
    #[serde(alias = "ndjson")]
    Jsonl,
    Json,
    Parquet,
    Xlsx,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Compression {
    #[serde(rename = "gz")]
    Gzip,
    #[serde(rename = "zst")]
    Zstd,
}

fn by_extension<T: de::DeserializeOwned>(path: &Path) -> Option<T> {
    crate::from_word(&path.extension()?.to_str()?.to_ascii_lowercase()).ok()
}

impl Format {
    pub fn of(path: &Path) -> Option<Self> {
        by_extension(if Compression::of(path).is_some() { path.file_stem()?.as_ref() } else { path })
    }
}

impl Compression {
    pub fn of(path: &Path) -> Option<Self> {
        by_extension(path)
    }
}

/// Text, or where to find it when a run needs it.
#[derive(Clone, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Credential {
    Text(String),
    Reference(Reference),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Reference {
    /// A secret stored with `tidemill secret set`.
    Secret(Name),
    /// An environment variable of the server.
    Env(String),
    /// A file's content, less its final line break.
    File(PathBuf),
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(_) => f.write_str(crate::redact::MASK),
            Self::Reference(reference) => reference.fmt(f),
        }
    }
}

/// By hand, since a derived error would repeat the value.
impl<'de> Deserialize<'de> for Credential {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self::Text(text)),
            Value::Number(_) | Value::Bool(_) => Err(de::Error::custom("expected text; put the value in quotes")),
            other => Reference::deserialize(other).map(Self::Reference).map_err(|_| {
                de::Error::custom("expected text, or one of { secret: NAME }, { env: VARIABLE } and { file: PATH }")
            }),
        }
    }
}

/// What a `url` points at.
#[derive(Clone, PartialEq)]
pub enum Location {
    Postgres(String),
    Mysql(String),
    Sqlite(PathBuf),
    Files(PathBuf),
    /// The store's URL up to its bucket, such as `s3://lake`, and an absolute path in that.
    Objects(String, PathBuf),
    StandardOutput,
    /// With its credentials looked up, and its variables put in.
    Api(Box<Api>),
}

impl Location {
    /// Relative paths are taken from `base`.
    pub fn parse(url: &str, base: &Path) -> Result<Self> {
        let path = |text: &str| -> Result<PathBuf> {
            if text.is_empty() {
                return Err(Error::invalid(format!("{url:?} has no path")));
            }
            Ok(tidied(&base.join(text)))
        };
        let url = url.trim();
        if url == "-" {
            return Ok(Self::StandardOutput);
        }
        if let Some(rest) = url.strip_prefix("sqlite:") {
            return path(rest.trim_prefix("//")).map(Self::Sqlite);
        }
        match url.split_once("://") {
            // Masking takes a space for the end of a URL.
            Some(("postgres" | "postgresql" | "mysql" | "mariadb", _)) if url.contains(char::is_whitespace) => {
                Err(Error::invalid("the URL holds a space").remedy("write a space as %20"))
            }
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(url.into())),
            Some(("mysql" | "mariadb", _)) => Ok(Self::Mysql(url.into())),
            Some((scheme @ ("s3" | "gs" | "az"), rest)) => match rest.split_once('/').unwrap_or((rest, "")) {
                (bucket, _) if bucket.is_empty() || bucket.contains(['@', ':']) => {
                    Err(Error::invalid("the URL doesn't start with a bucket").remedy("give keys as `credentials`"))
                }
                (bucket, key) => Ok(Self::Objects(format!("{scheme}://{bucket}"), tidied(&Path::new("/").join(key)))),
            },
            Some(("file", rest)) => path(rest).map(Self::Files),
            Some((scheme, _)) if !scheme.contains(['=', '@']) => {
                Err(Error::invalid(format!("there is no connector for {scheme}://"))
                    .remedy("use postgres://, mysql://, sqlite:, s3://, gs://, az://, or the path of files; declare an API under `http`"))
            }
            // Taken for a path, a connection string would put its password in messages and file names.
            _ if is_connection_string(url) => {
                Err(Error::invalid("this isn't a URL").remedy("write it as postgres://USER@HOST:PORT/DATABASE"))
            }
            _ if [".db", ".sqlite", ".sqlite3"].iter().any(|end| url.ends_with(end)) => path(url).map(Self::Sqlite),
            _ => path(url).map(Self::Files),
        }
    }

    pub fn is_database(&self) -> bool {
        matches!(self, Self::Postgres(_) | Self::Mysql(_) | Self::Sqlite(_))
    }

    pub fn path_mut(&mut self) -> Option<&mut PathBuf> {
        match self {
            Self::Sqlite(path) | Self::Files(path) | Self::Objects(_, path) => Some(path),
            Self::Postgres(_) | Self::Mysql(_) | Self::StandardOutput | Self::Api(_) => None,
        }
    }

    /// A URL that means the same from any folder.
    pub fn url(&self) -> String {
        match self {
            Self::Postgres(url) | Self::Mysql(url) => url.clone(),
            Self::Objects(bucket, path) => format!("{bucket}{}", path.display()),
            Self::Sqlite(path) => format!("sqlite://{}", path.display()),
            Self::Files(path) => format!("file://{}", path.display()),
            Self::StandardOutput => "-".into(),
            Self::Api(api) => api.base_url.clone(),
        }
    }
}

/// A final slash stays where it is all that tells a folder from a file.
fn tidied(path: &Path) -> PathBuf {
    let tidy: PathBuf = path.components().collect();
    if tidy.extension().is_some() && path.as_os_str().as_encoded_bytes().ends_with(b"/") { tidy.join("") } else { tidy }
}

fn is_connection_string(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let has_login =
        text.split_once('@').and_then(|(login, _)| login.split_once(':')).is_some_and(|(user, _)| !user.contains('/'));
    let starts_like_one = ["host=", "postgres:", "postgresql:", "mysql:"].iter().any(|start| text.starts_with(start));
    has_login || starts_like_one || text.contains("password=") || text.contains("pwd=")
}
