//! Waits and tries again when the API server answers 429, as it does to a busy user under API Priority and Fairness.
//!
//! A 429 means that the request was not carried out, so any request can be sent again. kube's own retry policy is not
//! used because it also repeats after a 503 or a 504, which could start a run twice.

use std::{
    sync::{Arc, Once},
    time::Duration,
};

use http::{HeaderMap, Request, StatusCode, header};
use kube::{Client, client::Body};
use tokio::time::{Instant, sleep};

use super::output;

/// How long one request is tried before the API server's refusal is reported.
const PATIENCE: Duration = Duration::from_secs(300);
/// The first wait. It doubles with each refusal, unless `Retry-After` asks for more.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Wraps a client so that it retries after a 429. The user is told once why the command has slowed down.
pub fn retrying(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let warning = Arc::new(Once::new());
    let send = move |request| send_patiently(client.clone(), request, warning.clone());
    Client::new(tower::service_fn(send), namespace)
}

async fn send_patiently(
    client: Client,
    request: Request<Body>,
    warning: Arc<Once>,
) -> kube::Result<http::Response<Body>> {
    let give_up_at = Instant::now() + PATIENCE;
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await?;
    let mut backoff = FIRST_WAIT;
    loop {
        let response = client.send(Request::from_parts(head.clone(), body.clone().into())).await?;
        let wait = retry_after(response.headers()).max(backoff).min(LONGEST_WAIT);
        if response.status() != StatusCode::TOO_MANY_REQUESTS || Instant::now() + wait > give_up_at {
            return Ok(response);
        }
        drop(response);
        warning.call_once(|| output::warn(&"the API server asks for fewer requests; waiting, and trying again"));
        sleep(wait).await;
        backoff = wait * 2;
    }
}

/// The wait that the API server asks for, which it always gives in seconds. Zero if it names none.
fn retry_after(headers: &HeaderMap) -> Duration {
    let seconds = headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Duration::from_secs(seconds.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_server_that_never_relents_is_given_up_on() {
        let refuse = async |_: Request<Body>| {
            let response = http::Response::builder().status(429).header("retry-after", u64::MAX);
            Ok::<_, Infallible>(response.body(Body::empty()).unwrap())
        };
        let client = retrying(Client::new(tower::service_fn(refuse), "default"));
        let start = Instant::now();
        assert_eq!(client.send(Request::new(Body::empty())).await.unwrap().status(), 429);
        assert!((PATIENCE - LONGEST_WAIT..=PATIENCE).contains(&start.elapsed()), "{:?}", start.elapsed());
    }
}
