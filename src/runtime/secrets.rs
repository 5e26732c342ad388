//! Reads Secrets by name. They are never listed or cached, and no error holds a value.

use std::collections::BTreeMap;

use k8s_openapi::{ByteString, api::core::v1};
use kube::{Api, Client};

use super::client;

/// The data of one Secret, as it was when it was read.
pub struct Secret {
    name: String,
    data: BTreeMap<String, ByteString>,
}

/// Why a value could not be had from a Secret. Each variant holds the name of the Secret first.
#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error("Secret {0:?} does not exist in this namespace")]
    Absent(String),
    #[error("Secret {0:?} cannot be read: {1}")]
    Unreadable(String, String),
    #[error("Secret {0:?} has no key {1:?}")]
    NoKey(String, String),
    #[error("key {1:?} of Secret {0:?} is not UTF-8 text")]
    NotText(String, String),
}

impl Secret {
    pub async fn read(client: &Client, namespace: &str, name: &str) -> Result<Self, SecretError> {
        let name = name.to_owned();
        match Api::<v1::Secret>::namespaced(client.clone(), namespace).get_opt(&name).await {
            Ok(Some(secret)) => Ok(Self { name, data: secret.data.unwrap_or_default() }),
            Ok(None) => Err(SecretError::Absent(name)),
            Err(error) => Err(SecretError::Unreadable(name, client::describe(&error))),
        }
    }

    pub fn optional_text(&self, key: &str) -> Result<Option<&str>, SecretError> {
        self.data.contains_key(key).then(|| self.text(key)).transpose()
    }

    /// A value as text, without the line end or the byte order mark that an editor may have saved it with.
    pub fn text(&self, key: &str) -> Result<&str, SecretError> {
        let value = self.data.get(key).ok_or_else(|| SecretError::NoKey(self.name.clone(), key.to_owned()))?;
        let text = str::from_utf8(&value.0).map_err(|_| SecretError::NotText(self.name.clone(), key.to_owned()))?;
        Ok(text.trim_start_matches('\u{feff}').trim())
    }
}
