//! The key that signs callback URLs. It is in a Secret of the operator's own namespace, so all replicas share it.

use k8s_openapi::api::core::v1;
use kube::{Api, Client, api::PostParams, core::ObjectMeta};

use crate::runtime::{Secret, SecretError, client};

const KEY: &str = "key";
const SHORTEST: usize = 32;

/// Creates the Secret if it is absent.
pub async fn load(client: &Client, name: &str) -> Result<Vec<u8>, String> {
    let read = async || Secret::read(client, client.default_namespace(), name).await;
    let secret = match read().await {
        Err(SecretError::Absent(_)) => {
            create(client, name).await?;
            read().await
        }
        found => found,
    };
    let key = secret.and_then(|secret| Ok(secret.text(KEY)?.to_owned())).map_err(|error| error.to_string())?;
    if key.len() < SHORTEST {
        return Err(format!("key {KEY:?} of Secret {name:?} must have at least {SHORTEST} characters"));
    }
    Ok(key.into())
}

async fn create(client: &Client, name: &str) -> Result<(), String> {
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(|error| error.to_string())?;
    let secret = v1::Secret {
        metadata: ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() },
        string_data: Some([(KEY.to_owned(), hex::encode(random))].into()),
        ..v1::Secret::default()
    };
    match Api::default_namespaced(client.clone()).create(&PostParams::default(), &secret).await {
        // Another replica was first.
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        other => other.map(drop).map_err(|error| client::describe(&error)),
    }
}
