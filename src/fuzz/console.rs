//! What a browser, or anyone else, sends to the web console.

use std::{convert::Infallible, sync::Arc};

use http::{Request, Response, header};
use kube::{Client, client::Body};
use serde_json::json;
use tower::ServiceExt;

use super::{first_line, headers_and_body, without_network};
use crate::{
    actions::{ClusterClient, HistoryClient, OperatorDirectory, OperatorToken},
    ui::{self, Console, ConsoleConfig, SignIn},
};

/// A method and a path on the first line, and then headers and a body. No request may add markup to a page, lead to
/// another site, or change anything when it comes from one.
pub fn console(bytes: &[u8]) -> bool {
    let (line, rest) = first_line(bytes);
    let (method, uri) = line.split_once(' ').unwrap_or_default();
    let (headers, body) = headers_and_body(rest);
    let request = Request::builder().method(method).uri(uri).body(axum::body::Body::from(body.to_vec()));
    let Ok(mut request) = request else { return false };
    let is_forged = !request.method().is_safe()
        && headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site.to_str().is_ok());
    *request.headers_mut() = headers;

    without_network(async {
        let Ok(response) = routes().oneshot(request).await;
        let (head, body) = response.into_parts();
        assert!(!is_forged || head.status.is_client_error());
        if let Some(location) = head.headers.get(header::LOCATION) {
            let base = url::Url::parse("http://localhost").expect("it is a URL");
            let target = base.join(&String::from_utf8_lossy(location.as_bytes()));
            assert!(target.is_ok_and(|target| target.origin() == base.origin()), "{location:?}");
        }
        let page = axum::body::to_bytes(body, usize::MAX).await.expect("it is in memory");
        assert!(!String::from_utf8_lossy(&page).contains("<fuzz"));
        head.status.is_success() || head.status.is_redirection()
    })
}

fn routes() -> axum::Router {
    let client = Client::new(tower::service_fn(empty_cluster), "default");
    let history = HistoryClient {
        client: client.clone(),
        operators: Arc::new(OperatorDirectory::new(None)),
        token: Arc::new(OperatorToken::Given(String::new())),
    };
    let namespace = "default".to_owned();
    let cluster = ClusterClient { client, namespace, history, commands: Default::default(), server: String::new() };
    let public_url = "https://console.example.com".parse().ok();
    ui::routes(Arc::new(Console::new(ConsoleConfig { cluster, sign_in: SignIn::VisitorTokens, port: 80, public_url })))
}

/// An API server that allows everything, and has no objects.
async fn empty_cluster(request: Request<Body>) -> Result<Response<Body>, Infallible> {
    let query = request.uri().query().unwrap_or_default();
    let (status, body) = if request.uri().path().ends_with("reviews") {
        (201, json!({"spec": {}, "status": {"allowed": true, "userInfo": {"username": "visitor"}}}))
    } else if query.contains("watch=true") {
        std::future::pending().await
    } else if query.contains("limit=") {
        (200, json!({"metadata": {"resourceVersion": "1"}, "items": []}))
    } else {
        (404, json!({"status": "Failure", "code": 404, "reason": "NotFound", "details": {"name": "it"}}))
    };
    Ok(Response::builder().status(status).body(body.to_string().into_bytes().into()).expect("the status is valid"))
}
