//! Asks the operator's history routes. Nobody but the operator has the database's password.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::try_join_all;
use http::{HeaderValue, Request, StatusCode, header};
use http_body_util::{BodyExt, Full};
use kube::{Client, client::Body};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::timeout;
use tower::BoxError;

use super::operators::{OperatorAddress, OperatorDirectory, OperatorToken};
use crate::{
    connect::{self, http::ConnectionChoice},
    history::{OutcomeCount, OutcomeQuery, RunPage, RunQuery, TOKEN_HEADER},
    runtime::client,
};

/// A little more than the operator gives its database, so that its own message arrives.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Why the history has given no answer.
#[derive(Debug, thiserror::Error)]
pub enum HistoryUnavailable {
    #[error("no operator is known to keep a history here; set the chart's history.secretName, or pass --operator-url")]
    Off,
    #[error("your kubeconfig has no token that the operator could check; pass one with --operator-token{0}")]
    NoToken(String),
    #[error("cannot reach the operator: {0}")]
    Unreachable(String),
    /// This holds the operator's own message.
    #[error("{0}")]
    Refused(String),
}

/// One user's way to the history.
#[derive(Clone)]
pub struct HistoryClient {
    pub client: Client,
    pub operators: Arc<OperatorDirectory>,
    pub token: Arc<OperatorToken>,
}

/// The answer of the route for outcomes.
#[derive(Deserialize)]
struct OutcomeList {
    items: Vec<OutcomeCount>,
}

impl HistoryClient {
    pub async fn search(&self, namespace: Option<&str>, query: &RunQuery) -> Result<RunPage, HistoryUnavailable> {
        let pages: Vec<RunPage> = self.ask_all(namespace, "history", &query.encode()).await?;
        Ok(RunPage::merged(pages, query.page_size()))
    }

    /// If there are several operators, the same hour or template may be counted in several entries.
    pub async fn outcomes(
        &self,
        namespace: Option<&str>,
        query: &OutcomeQuery,
    ) -> Result<Vec<OutcomeCount>, HistoryUnavailable> {
        let query = serde_urlencoded::to_string(query).expect("its fields are flat");
        let lists: Vec<OutcomeList> = self.ask_all(namespace, "outcomes", &query).await?;
        Ok(lists.into_iter().flat_map(|list| list.items).collect())
    }

    /// The last recorded run of this name, or the one with this UID.
    pub async fn find(
        &self,
        namespace: &str,
        name: &str,
        uid: Option<&str>,
    ) -> Result<Option<Value>, HistoryUnavailable> {
        let search = |query| async move { self.search(Some(namespace), &query).await };
        let object = RunQuery::find_object(name, uid, search).await?;
        object.map(|object| decode(object.get().as_bytes())).transpose()
    }

    async fn ask_all<T: DeserializeOwned>(
        &self,
        namespace: Option<&str>,
        route: &str,
        query: &str,
    ) -> Result<Vec<T>, HistoryUnavailable> {
        let path = |namespace: Option<&str>| {
            let scope = namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
            format!("/v1{scope}/{route}?{query}")
        };
        let ask = async {
            let operators = self.operators.find(&self.client, namespace).await;
            let operators = operators.map_err(|error| HistoryUnavailable::Unreachable(client::describe(&error)))?;
            if operators.is_empty() {
                return Err(HistoryUnavailable::Off);
            }
            let mut asks = Vec::new();
            for operator in &operators {
                asks.extend(
                    operator.scopes(namespace).into_iter().map(|scope| self.ask(operator.clone(), path(scope))),
                );
            }
            try_join_all(asks).await
        };
        let late = || HistoryUnavailable::Unreachable("it did not answer in time".to_owned());
        timeout(TIMEOUT, ask).await.map_err(|_| late())?
    }

    async fn ask<T: DeserializeOwned>(&self, operator: OperatorAddress, path: String) -> Result<T, HistoryUnavailable> {
        let token = self.token.get(&self.client, &operator).await?;
        let answer = self.send(&operator, &path, &token).await;
        let (status, body) = answer.map_err(|error| HistoryUnavailable::Unreachable(connect::root_cause(&*error)))?;
        if status.is_success() {
            return decode(&body);
        }
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        Err(match (body["error"].as_str(), body["message"].as_str()) {
            (Some(_), _) if status == StatusCode::NOT_IMPLEMENTED => HistoryUnavailable::Off,
            (Some(message), _) => HistoryUnavailable::Refused(message.to_owned()),
            // This is the API server, and not the operator.
            (None, Some(message)) => HistoryUnavailable::Unreachable(message.to_owned()),
            (None, None) => HistoryUnavailable::Unreachable(format!("the answer was {status}")),
        })
    }

    async fn send(&self, operator: &OperatorAddress, path: &str, token: &str) -> Result<(StatusCode, Bytes), BoxError> {
        match operator {
            OperatorAddress::Url(url) => {
                let request = Request::get(format!("{}{path}", url.as_str().trim_end_matches('/')));
                let request = request.header(header::AUTHORIZATION, format!("Bearer {token}")).body(Full::default())?;
                let response = self.operators.http().send(request, ConnectionChoice::Any).await?;
                Ok((response.status(), response.into_body().collect().await?.to_bytes()))
            }
            OperatorAddress::Service(operator) => {
                let proxy = format!("/api/v1/namespaces/{}/services/{}:http/proxy", operator.namespace, operator.name);
                let mut token = HeaderValue::try_from(token)?;
                token.set_sensitive(true);
                let request = Request::get(proxy + path).header(TOKEN_HEADER, token).body(Body::empty())?;
                let response = self.client.send(request).await?;
                Ok((response.status(), response.into_body().collect_bytes().await?))
            }
        }
    }
}

fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, HistoryUnavailable> {
    serde_json::from_slice(json)
        .map_err(|error| HistoryUnavailable::Unreachable(format!("its answer cannot be read: {error}")))
}
