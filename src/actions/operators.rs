//! Finds the operators that keep a history, and gets the token with which a user proves to them who they are.
//!
//! The chart announces each such operator in a ConfigMap in `kube-public`. Everyone may read that namespace and only
//! administrators write to it, which matters because the user's token is sent to wherever the ConfigMap points.

use std::{
    collections::HashMap,
    sync::OnceLock,
    time::{Duration, Instant},
};

use http::{Request, Response, header};
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::{ConfigMap, ServiceAccount},
};
use kube::{
    Api, Client, Config,
    api::{ListParams, PostParams},
    client::{Body, ConfigExt},
};
use parking_lot::Mutex;
use tower::{BoxError, ServiceBuilder};
use url::Url;

use super::HistoryUnavailable;
use crate::{
    api::marks,
    connect::{
        EgressGuard, LeaseGuard,
        http::HttpClient,
        tls::{self, CertificateCheck},
    },
    runtime::client,
};

const ANNOUNCED_IN: &str = "kube-public";
const ANNOUNCEMENT_LABEL: &str = "redrive.dev/history";
/// How long the announcements, and a token that has been issued, are used before they are asked for again.
const KEPT_FOR: Duration = Duration::from_secs(120);
/// The shortest life that the API server gives a token.
const TOKEN_SECONDS: i64 = 600;

/// The way to one operator.
#[derive(Clone)]
pub enum OperatorAddress {
    Url(Url),
    /// Through the API server's proxy.
    Service(AnnouncedOperator),
}

/// What the chart says of an operator that keeps a history.
#[derive(Clone)]
pub struct AnnouncedOperator {
    pub namespace: String,
    /// The name of its Service, and of its service account.
    pub name: String,
    /// The namespaces that it serves; empty for all.
    served: Vec<String>,
}

/// Where the operators are. Many users may share one.
pub struct OperatorDirectory {
    url: Option<Url>,
    announced: Mutex<Option<(Vec<AnnouncedOperator>, Instant)>>,
    http: OnceLock<HttpClient>,
}

/// Where a user's token for the operator comes from.
pub enum OperatorToken {
    Given(String),
    Kubeconfig(Box<KubeconfigToken>),
}

/// The token of a kubeconfig. One that has only a client certificate has none, and a certificate proves nothing through
/// a proxy. Such a user is mostly an administrator, and so gets a short-lived token for the operator's own account.
pub struct KubeconfigToken {
    config: Config,
    /// A client that answers each request with its own headers. It runs the kubeconfig's plugin, and renews its token.
    mirror: OnceLock<Option<Client>>,
    /// By the operator's namespace and name.
    issued: Mutex<HashMap<(String, String), (String, Instant)>>,
}

impl OperatorAddress {
    /// What to ask it about, for one namespace or for all. An operator of some namespaces is asked about each, since a
    /// token that was issued for its account has no right in any other.
    pub(super) fn scopes<'a>(&'a self, namespace: Option<&'a str>) -> Vec<Option<&'a str>> {
        match self {
            Self::Service(operator) if namespace.is_none() && !operator.served.is_empty() => {
                operator.served.iter().map(|served| Some(served.as_str())).collect()
            }
            _ => vec![namespace],
        }
    }
}

impl AnnouncedOperator {
    fn of(announcement: ConfigMap) -> Option<Self> {
        let mut data = announcement.data?;
        let served = data.remove("namespaces").unwrap_or_default();
        let mut name = |key| data.remove(key).filter(|name| marks::is_name(name));
        let served = served.split_whitespace().map(str::to_owned).collect();
        Some(Self { namespace: name("namespace")?, name: name("name")?, served })
    }
}

impl OperatorDirectory {
    /// With a URL, no announcement is read.
    pub fn new(url: Option<Url>) -> Self {
        Self { url, announced: Mutex::default(), http: OnceLock::new() }
    }

    /// The operators that serve a namespace, or all operators.
    pub(super) async fn find(&self, client: &Client, namespace: Option<&str>) -> kube::Result<Vec<OperatorAddress>> {
        if let Some(url) = &self.url {
            return Ok(vec![OperatorAddress::Url(url.clone())]);
        }
        let kept = self.announced.lock().clone().filter(|(_, read_at)| read_at.elapsed() < KEPT_FOR);
        let announced = match kept {
            Some((announced, _)) => announced,
            None => {
                let api = Api::<ConfigMap>::namespaced(client.clone(), ANNOUNCED_IN);
                let announced: Vec<_> = match api.list(&ListParams::default().labels(ANNOUNCEMENT_LABEL)).await {
                    // The right to read announcements comes with the first one.
                    Err(kube::Error::Api(status)) if status.code == 403 => Vec::new(),
                    listed => listed?.into_iter().filter_map(AnnouncedOperator::of).collect(),
                };
                self.announced.lock().insert((announced, Instant::now())).0.clone()
            }
        };
        let serves = |operator: &AnnouncedOperator| {
            operator.served.is_empty() || namespace.is_none_or(|wanted| operator.served.iter().any(|it| it == wanted))
        };
        Ok(announced.into_iter().filter(serves).map(OperatorAddress::Service).collect())
    }

    pub(super) fn http(&self) -> &HttpClient {
        self.http.get_or_init(|| {
            let tls =
                tls::client_config(None, CertificateCheck::IssuerAndName).expect("no authority is given to refuse");
            HttpClient::new(&EgressGuard::unrestricted(), LeaseGuard::default(), tls)
        })
    }
}

impl OperatorToken {
    pub fn of_kubeconfig(config: Config) -> Self {
        Self::Kubeconfig(Box::new(KubeconfigToken { config, mirror: OnceLock::new(), issued: Mutex::default() }))
    }

    pub(super) async fn get(&self, client: &Client, operator: &OperatorAddress) -> Result<String, HistoryUnavailable> {
        let kubeconfig = match self {
            Self::Given(token) => return Ok(token.clone()),
            Self::Kubeconfig(kubeconfig) => kubeconfig,
        };
        match (kubeconfig.own().await, operator) {
            (Some(token), _) => Ok(token),
            (None, OperatorAddress::Service(operator)) => kubeconfig.issue(client, operator).await,
            (None, OperatorAddress::Url(_)) => Err(HistoryUnavailable::NoToken(String::new())),
        }
    }
}

impl KubeconfigToken {
    async fn own(&self) -> Option<String> {
        let mirror = self.mirror.get_or_init(|| {
            let reflect = async |request: Request<Body>| {
                let mut response = Response::new(Body::empty());
                *response.headers_mut() = request.into_parts().0.headers;
                Ok::<_, BoxError>(response)
            };
            Some(Client::new(ServiceBuilder::new().layer(self.config.auth_layer().ok()??).service_fn(reflect), ""))
        });
        let response = mirror.as_ref()?.send(Request::new(Body::empty())).await.ok()?;
        Some(response.headers().get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")?.to_owned())
    }

    /// The token's audience is the operator alone, so the API server itself would not accept it.
    async fn issue(&self, client: &Client, operator: &AnnouncedOperator) -> Result<String, HistoryUnavailable> {
        let key = (operator.namespace.clone(), operator.name.clone());
        let kept = self.issued.lock().get(&key).cloned().filter(|(_, issued_at)| issued_at.elapsed() < KEPT_FOR);
        if let Some((token, _)) = kept {
            return Ok(token);
        }
        let audiences = vec!["redrive".to_owned()];
        let spec = TokenRequestSpec { audiences, expiration_seconds: Some(TOKEN_SECONDS), bound_object_ref: None };
        let request = TokenRequest { spec, ..TokenRequest::default() };
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), &operator.namespace);
        let issued = accounts.create_token_request(&operator.name, &PostParams::default(), &request).await;
        let refused = |error| HistoryUnavailable::NoToken(format!(" ({})", client::describe(&error)));
        let token = issued.map_err(refused)?.status.map(|status| status.token).unwrap_or_default();
        self.issued.lock().insert(key, (token.clone(), Instant::now()));
        Ok(token)
    }
}
