//! Gets the tokens with which `resource` steps act as their service accounts.
//!
//! A token is used instead of impersonation because it fails safely. It exists only for an account that does, and a
//! request that loses it on the way has no rights at all, where one that loses `Impersonate-User` has the operator's.

use std::{collections::HashMap, time::Duration};

use http::{HeaderValue, Request, header};
use k8s_openapi::api::{
    authentication::v1::{SelfSubjectReview, TokenRequest},
    core::v1::ServiceAccount,
};
use kube::{Api, Client, Resource, api::PostParams};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use crate::{
    api::Reason,
    engine::{Cause, Outcome, steps::resource::ResourceOperation},
    runtime::{Cluster, client},
};

/// The shortest life that the API server gives a token.
const LIFETIME: Duration = Duration::from_secs(600);
/// How long a token is used. The rest of its life is for the calls that are under way.
const USED_FOR: Duration = Duration::from_secs(300);

/// The tokens of the accounts that have been used lately. They are kept only in memory.
pub struct AccountTokens {
    operator: Client,
    anonymous: Client,
    /// `Authorization` headers, each with when it was made, by the account's user name.
    headers: Mutex<HashMap<String, (HeaderValue, Instant)>>,
}

impl AccountTokens {
    pub fn new(cluster: &Cluster) -> Self {
        Self {
            operator: cluster.client.clone(),
            anonymous: cluster.anonymous_client.clone(),
            headers: Mutex::default(),
        }
    }

    /// The `Authorization` header of the operation's account, or else what comes of its call.
    pub async fn header(&self, operation: &ResourceOperation) -> Result<HeaderValue, Outcome> {
        let user = operation.user();
        if let Some((header, _)) = self.headers.lock().get(&user).filter(|(_, made)| made.elapsed() < USED_FOR) {
            return Ok(header.clone());
        }
        let asked_at = Instant::now();
        let header = self.request_token(operation).await?;
        self.check_identity(operation, &header).await?;
        let mut headers = self.headers.lock();
        headers.retain(|_, (_, made)| made.elapsed() < USED_FOR);
        headers.insert(user, (header.clone(), asked_at));
        Ok(header)
    }

    /// For a token that has been refused, as it is once its account has been deleted.
    pub fn forget(&self, operation: &ResourceOperation) {
        self.headers.lock().remove(&operation.user());
    }

    async fn request_token(&self, operation: &ResourceOperation) -> Result<HeaderValue, Outcome> {
        let account = &operation.account;
        let request = json!({"spec": {"expirationSeconds": LIFETIME.as_secs()}});
        let params = PostParams::default();
        let accounts = Api::<ServiceAccount>::namespaced(self.operator.clone(), &operation.home);
        let granted = accounts.create_subresource::<_, TokenRequest>("token", account, &params, &request);
        let granted = granted.await.map_err(|error| match &error {
            kube::Error::Api(status) if status.code == 404 => {
                forbidden(format!("the service account {account:?} does not exist in this namespace"))
            }
            kube::Error::Api(status) if status.code == 403 => forbidden(format!(
                "the operator may not act as the service account {account:?}; the chart's value rbac.resourceSteps \
                 allows it: {}",
                status.message
            )),
            _ => no_token(operation, &client::describe(&error)),
        })?;
        let token = json!(granted.status)["token"].as_str().filter(|token| !token.is_empty()).map(str::to_owned);
        let header = token.and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
        let mut header = header.ok_or_else(|| no_token(operation, "the answer holds none"))?;
        header.set_sensitive(true);
        Ok(header)
    }

    /// A proxy before the API server may add credentials of its own, and steps would then have its rights.
    async fn check_identity(&self, operation: &ResourceOperation, authorization: &HeaderValue) -> Result<(), Outcome> {
        let request = Request::post(SelfSubjectReview::url_path(&(), None))
            .header(header::AUTHORIZATION, authorization)
            .header(header::CONTENT_TYPE, "application/json")
            .body(json!(SelfSubjectReview::default()).to_string().into_bytes())
            .expect("its path and its headers are valid");
        let seen = match self.anonymous.request::<SelfSubjectReview>(request).await {
            Ok(review) => review.status.and_then(|status| status.user_info?.username).unwrap_or_default(),
            Err(kube::Error::Api(status)) if matches!(status.code, 401 | 403) => format!("nobody ({})", status.message),
            Err(error) => return Err(no_token(operation, &client::describe(&error))),
        };
        if seen == operation.user() {
            return Ok(());
        }
        Err(forbidden(format!(
            "with the token of the service account {:?}, the API server sees {seen}; have the operator reach it \
             without a proxy that replaces credentials",
            operation.account
        )))
    }
}

fn forbidden(message: String) -> Outcome {
    Outcome::NotSent(Cause::new(Reason::Forbidden, message))
}

fn no_token(operation: &ResourceOperation, problem: &str) -> Outcome {
    Outcome::Unreachable(format!("cannot get a token for the service account {:?}: {problem}", operation.account))
}
