//! Decides who may use a route, and how often.
//!
//! A sender presents a Kubernetes token. The API server is asked who owns it (a TokenReview), and whether that owner may
//! `patch` the object, or `list` its kind (a SubjectAccessReview).
//! A permission is cached for a few seconds.

use std::{
    any::TypeId,
    collections::HashMap,
    net::IpAddr,
    num::NonZeroU32,
    time::{Duration, Instant},
};

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use http::{HeaderMap, StatusCode, header};
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec, UserInfo},
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::{ApiError, ObjectPath};
use crate::{limits::FairQueue, runtime::Kind};

/// How long a revoked token or permission may go on working. Refusals are not remembered.
const REMEMBERED_FOR: Duration = Duration::from_secs(10);
const MAX_REMEMBERED: usize = 10_000;
/// Requests a second: unreviewed ones from one address, and allowed ones for one kind in one namespace.
const RATE: NonZeroU32 = NonZeroU32::new(200).unwrap();

/// Checks the tokens of requests, and limits their rate.
pub struct Authorizer {
    client: Client,
    /// The permissions that have been confirmed, by a hash of the token and the object.
    allowed: Mutex<HashMap<[u8; 32], Permission>>,
    /// The requests of a burst wait for the review of the first, instead of each asking for one.
    reviewing: FairQueue,
    /// Limits the reviews that one address can cause.
    reviews: DefaultKeyedRateLimiter<IpAddr>,
    /// Limits the permitted requests for one kind in one namespace.
    requests: DefaultKeyedRateLimiter<(TypeId, String)>,
}

/// That a token may act on an object.
#[derive(Clone)]
struct Permission {
    confirmed_at: Instant,
    /// The token's owner. A fixed token has none.
    user: Option<String>,
}

pub fn bearer_token(headers: &HeaderMap) -> Result<&str, ApiError> {
    let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    match credentials {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") && !token.trim().is_empty() => Ok(token.trim()),
        _ => Err(ApiError::new(StatusCode::UNAUTHORIZED, "send a token as \"Authorization: Bearer TOKEN\"")),
    }
}

/// What a review of access asks about: one object, all of a namespace, or all of the cluster.
pub fn attributes<K: Kind>(verb: &str, namespace: Option<&str>, name: Option<&str>) -> ResourceAttributes {
    ResourceAttributes {
        verb: Some(verb.to_owned()),
        group: Some(K::group(&()).into_owned()),
        resource: Some(K::plural(&()).into_owned()),
        namespace: namespace.map(str::to_owned),
        name: name.map(str::to_owned),
        ..ResourceAttributes::default()
    }
}

fn too_many<E>(_: E) -> ApiError {
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too many requests; send it again shortly")
}

impl Authorizer {
    pub fn new(client: Client) -> Self {
        let quota = Quota::per_second(RATE);
        Self {
            client,
            allowed: Mutex::default(),
            reviewing: FairQueue::each(1),
            reviews: RateLimiter::keyed(quota),
            requests: RateLimiter::keyed(quota),
        }
    }

    /// Succeeds if the token may act on the object, and gives the name of its owner. `is_fixed_token` says whether the
    /// object's own Secret holds this token, and is awaited only if the permission is not cached.
    pub(super) async fn admit<K: Kind>(
        &self,
        peer: IpAddr,
        token: &str,
        target: &ObjectPath,
        is_fixed_token: impl Future<Output = bool>,
    ) -> Result<Option<String>, ApiError> {
        let attributes = attributes::<K>("patch", Some(&target.namespace), Some(&target.name));
        self.review::<K>(peer, token, attributes, is_fixed_token).await
    }

    /// Succeeds if the token may list the objects of a namespace, or of all.
    pub async fn admit_to_list<K: Kind>(
        &self,
        peer: IpAddr,
        token: &str,
        namespace: Option<&str>,
    ) -> Result<(), ApiError> {
        self.review::<K>(peer, token, attributes::<K>("list", namespace, None), async { false }).await.map(drop)
    }

    async fn review<K: Kind>(
        &self,
        peer: IpAddr,
        token: &str,
        attributes: ResourceAttributes,
        is_fixed_token: impl Future<Output = bool>,
    ) -> Result<Option<String>, ApiError> {
        let key: [u8; 32] = Sha256::digest(serde_json::json!([attributes, token]).to_string()).into();
        let _turn = self.reviewing.acquire(&hex::encode(key)).await;
        let cached = self.allowed.lock().get(&key).cloned();
        if let Some(permission) = cached.filter(|permission| permission.confirmed_at.elapsed() <= REMEMBERED_FOR) {
            return Ok(permission.user);
        }
        self.reviews.check_key(&peer).map_err(too_many)?;
        self.forget_old();
        let mut user = None;
        if !is_fixed_token.await {
            let owner = self.authenticate(token).await?;
            user.clone_from(&owner.username);
            self.authorize::<K>(owner, attributes).await?;
        }
        self.allowed.lock().insert(key, Permission { confirmed_at: Instant::now(), user: user.clone() });
        Ok(user)
    }

    /// Counts a permitted request against its namespace's rate, and refuses it if that is used up.
    pub fn throttle<K: 'static>(&self, namespace: &str) -> Result<(), ApiError> {
        self.forget_old();
        self.requests.check_key(&(TypeId::of::<K>(), namespace.to_owned())).map_err(too_many)
    }

    /// Keeps the cache and the rate limiters small. A permission that is forgotten early is just reviewed again.
    fn forget_old(&self) {
        let mut allowed = self.allowed.lock();
        if allowed.len() + self.reviews.len() + self.requests.len() >= MAX_REMEMBERED {
            allowed.clear();
            self.reviews.retain_recent();
            self.requests.retain_recent();
        }
    }

    /// Finds the token's owner. The audience `redrive` is tried first: such a token is safer, because the API server
    /// itself does not accept it.
    async fn authenticate(&self, token: &str) -> Result<UserInfo, ApiError> {
        for audiences in [Some(vec!["redrive".to_owned()]), None] {
            let spec = TokenReviewSpec { token: Some(token.to_owned()), audiences };
            let review = TokenReview { spec, ..TokenReview::default() };
            let review = Api::all(self.client.clone()).create(&PostParams::default(), &review).await?;
            if let Some(user) =
                review.status.filter(|status| status.authenticated == Some(true)).and_then(|status| status.user)
            {
                return Ok(user);
            }
        }
        Err(ApiError::new(StatusCode::UNAUTHORIZED, "this token is not valid"))
    }

    async fn authorize<K: Kind>(&self, user: UserInfo, attributes: ResourceAttributes) -> Result<(), ApiError> {
        let ResourceAttributes { verb, namespace, name, .. } = attributes.clone();
        let UserInfo { username, uid, groups, extra } = user;
        let spec = SubjectAccessReviewSpec {
            user: username.clone(),
            uid,
            groups,
            extra,
            resource_attributes: Some(attributes),
            non_resource_attributes: None,
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let review = Api::all(self.client.clone()).create(&PostParams::default(), &review).await?;
        if review.status.is_some_and(|status| status.allowed) {
            return Ok(());
        }
        let who = username.unwrap_or_default();
        let what = name.map_or(format!("{}s", K::kind(&())), |name| format!("{} {name:?}", K::kind(&())));
        let place = namespace.map_or("all namespaces".to_owned(), |namespace| format!("the namespace {namespace:?}"));
        let message = format!("{who:?} may not {} {what} in {place}", verb.unwrap_or_default());
        Err(ApiError::new(StatusCode::FORBIDDEN, message))
    }
}
