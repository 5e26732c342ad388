//! Reads Secrets by name. They are never listed, and no error holds a value.
//!
//! Callers that ask for a Secret while it is being read share that one request, so a `forEach` over a thousand items does
//! not open a thousand connections. Nothing is kept once the request has ended: the next caller reads the Secret afresh.

use std::{cell::RefCell, collections::BTreeMap, sync::Arc};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared, WeakShared},
};
use k8s_openapi::{ByteString, api::core::v1};
use kube::{Api, Client};
use parking_lot::Mutex;

use super::client;
use crate::{
    api::SecretVersions,
    connect::{ClientIdentity, DatabaseAddress, EgressGuard},
};

/// One request for a Secret.
type SecretRead = BoxFuture<'static, Result<Secret, SecretError>>;

/// The requests under way, by namespace and name. A process talks to one cluster as one user, so all callers can share
/// them. The entries are weak, so that a request ends when its last caller gives up.
static READS: Mutex<BTreeMap<(String, String), WeakShared<SecretRead>>> = Mutex::new(BTreeMap::new());

tokio::task_local! {
    /// What has been read within [`Secret::noting_versions`].
    static VERSIONS_READ: RefCell<SecretVersions>;
}

/// The data of one Secret, as it was when it was read.
#[derive(Clone)]
pub struct Secret {
    name: String,
    version: String,
    data: Arc<BTreeMap<String, ByteString>>,
}

/// Why a value could not be had from a Secret. Each variant holds the name of the Secret first.
#[derive(Clone, Debug, thiserror::Error)]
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
    /// Reads the Secret, or waits for the read of it that is already under way.
    pub async fn read(client: &Client, namespace: &str, name: &str) -> Result<Self, SecretError> {
        let secret = Self::shared_read(client, namespace, name).await;
        let version = || secret.as_ref().map(|secret| secret.version.clone()).unwrap_or_default();
        // If it is read twice, the earlier version may be the one that the work fails with.
        _ = VERSIONS_READ.try_with(|read| _ = read.borrow_mut().entry(name.to_owned()).or_insert_with(version));
        secret
    }

    /// Runs a call or a pass, and also returns the versions of the Secrets that it has read. If it fails, only other
    /// versions are worth another try.
    pub fn noting_versions<T>(work: impl Future<Output = T>) -> impl Future<Output = (T, SecretVersions)> {
        VERSIONS_READ.scope(RefCell::default(), work.map(|result| (result, VERSIONS_READ.with(RefCell::take))))
    }

    fn shared_read(client: &Client, namespace: &str, name: &str) -> Shared<SecretRead> {
        let key = (namespace.to_owned(), name.to_owned());
        let mut reads = READS.lock();
        if let Some(read) = reads.get(&key).and_then(WeakShared::upgrade) {
            return read;
        }
        // Abandoned requests leave their entries behind.
        reads.retain(|_, read| read.upgrade().is_some());
        let client = client.clone();
        let own_key = key.clone();
        let read = async move {
            let result = Self::fetch(&client, &own_key.0, &own_key.1).await;
            // This comes before any caller has the result, so nobody who asks later can be given it.
            READS.lock().remove(&own_key);
            result
        };
        let read = read.boxed().shared();
        reads.extend(read.downgrade().map(|weak| (key, weak)));
        read
    }

    async fn fetch(client: &Client, namespace: &str, name: &str) -> Result<Self, SecretError> {
        let name = name.to_owned();
        match Api::<v1::Secret>::namespaced(client.clone(), namespace).get_opt(&name).await {
            Ok(Some(secret)) => Ok(Self {
                name,
                version: secret.metadata.resource_version.unwrap_or_default(),
                data: secret.data.unwrap_or_default().into(),
            }),
            Ok(None) => Err(SecretError::Absent(name)),
            Err(error) => Err(SecretError::Unreadable(name, client::describe(&error))),
        }
    }

    /// The database that this Secret names. Some operators of databases call its key `uri`.
    pub fn database_address<'a>(&'a self, guard: &'a EgressGuard) -> Result<DatabaseAddress<'a>, SecretError> {
        let key = if self.data.contains_key("uri") && !self.data.contains_key("url") { "uri" } else { "url" };
        // A Helm template leaves an unused key empty.
        let identity = match self.optional_text("tls.key")?.filter(|key| !key.is_empty()) {
            Some(key) => Some(ClientIdentity { certificate: self.text("tls.crt")?, key }),
            None => None,
        };
        Ok(DatabaseAddress { url: self.text(key)?, authority: self.optional_text("ca.crt")?, identity, guard })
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
