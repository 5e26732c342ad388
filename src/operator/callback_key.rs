//! Loads the key that signs callback URLs. It is kept in a Secret in the operator's own namespace, so that all replicas
//! share it and it survives a restart.

use k8s_openapi::api::core::v1;
use kube::{Api, Client, api::PostParams, core::ObjectMeta};

use crate::runtime::{Secret, SecretError, client};

const KEY: &str = "key";
const MIN_LENGTH: usize = 32;

/// Why there is no usable key.
#[derive(Debug, thiserror::Error)]
pub enum CallbackKeyError {
    #[error(transparent)]
    Read(#[from] SecretError),
    #[error("{}", client::describe(.0))]
    Create(Box<kube::Error>),
    #[error("{0}")]
    Random(getrandom::Error),
    #[error("key {KEY:?} of Secret {secret:?} must have at least {MIN_LENGTH} characters")]
    TooShort { secret: String },
}

/// Reads the key, creating its Secret with a random one if that is absent.
pub async fn load(client: &Client, name: &str) -> Result<Vec<u8>, CallbackKeyError> {
    let read = async || Secret::read(client, client.default_namespace(), name).await;
    let secret = match read().await {
        Err(SecretError::Absent(_)) => {
            create(client, name).await?;
            read().await
        }
        found => found,
    };
    let key = secret?.text(KEY)?.to_owned();
    if key.len() < MIN_LENGTH {
        return Err(CallbackKeyError::TooShort { secret: name.to_owned() });
    }
    Ok(key.into())
}

async fn create(client: &Client, name: &str) -> Result<(), CallbackKeyError> {
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(CallbackKeyError::Random)?;
    let secret = v1::Secret {
        metadata: ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() },
        string_data: Some([(KEY.to_owned(), hex::encode(random))].into()),
        ..v1::Secret::default()
    };
    match Api::default_namespaced(client.clone()).create(&PostParams::default(), &secret).await {
        // Another replica was first.
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        other => other.map(drop).map_err(|error| CallbackKeyError::Create(error.into())),
    }
}
