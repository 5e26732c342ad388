//! Asks the API server who a visitor is and what they may do, and remembers the answers for a few seconds.

use std::{
    collections::HashMap,
    hash::Hash,
    time::{Duration, Instant},
};

use k8s_openapi::api::authorization::v1::{SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::{Api, api::PostParams};
use parking_lot::Mutex;

use super::sign_in::VisitorCredentials;
use crate::{actions::ClusterError, runtime::Kind, server::auth};

/// How long a revoked token or right may go on showing lists. Reading or changing one object is always checked.
const REMEMBERED_FOR: Duration = Duration::from_secs(10);

/// The recent answers, by a hash of the visitor's credentials.
#[derive(Default)]
pub struct RightsCache {
    names: RecentAnswers<[u8; 32], Option<String>>,
    rights: RecentAnswers<([u8; 32], String), bool>,
}

/// Answers that are forgotten after [`REMEMBERED_FOR`]. Failures are not kept.
struct RecentAnswers<K, V>(Mutex<HashMap<K, (V, Instant)>>);

impl<K, V> Default for RecentAnswers<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> RecentAnswers<K, V> {
    async fn get(&self, key: K, ask: impl Future<Output = Result<V, ClusterError>>) -> Result<V, ClusterError> {
        let is_recent = |at: &Instant| at.elapsed() < REMEMBERED_FOR;
        if let Some((answer, _)) = self.0.lock().get(&key).filter(|(_, at)| is_recent(at)) {
            return Ok(answer.clone());
        }
        let answer = ask.await?;
        let mut answers = self.0.lock();
        answers.retain(|_, (_, at)| is_recent(at));
        answers.insert(key, (answer.clone(), Instant::now()));
        Ok(answer)
    }
}

impl RightsCache {
    pub async fn name(&self, visitor: &VisitorCredentials) -> Result<Option<String>, ClusterError> {
        self.names.get(visitor.key, visitor.cluster.own_name()).await
    }

    pub async fn may<K: Kind>(
        &self,
        visitor: &VisitorCredentials,
        verb: &str,
        namespace: Option<&str>,
        name: Option<&str>,
    ) -> Result<bool, ClusterError> {
        let attributes = auth::attributes::<K>(verb, namespace, name);
        let key = (visitor.key, format!("{attributes:?}"));
        let ask = async {
            let spec =
                SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), non_resource_attributes: None };
            let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
            let review = Api::all(visitor.cluster.client.clone()).create(&PostParams::default(), &review).await;
            Ok(review.map_err(|error| visitor.cluster.explain(error))?.status.is_some_and(|status| status.allowed))
        };
        self.rights.get(key, ask).await
    }
}
