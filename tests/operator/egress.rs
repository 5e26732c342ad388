//! The egress guard, shown with loopback servers alone.

use axum::response::{IntoResponse, Redirect};
use redrive::api::{Phase, Reason};

use crate::harness::*;

fn call(url: &str) -> String {
    format!("steps: [{{name: a, http: {{url: '{url}'}}}}]")
}

#[tokio::test]
async fn loopback_is_refused_by_address_and_by_name_and_proxy_variables_are_ignored() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let mut command = redrive(&world.cluster.kubeconfig);
    command.env("http_proxy", &endpoint.url);
    let _operator = Operator::launch(command, &["--namespace", &world.namespace]).await;
    world.create("address", &call(&endpoint.url)).await;
    world.create("name", &call(&endpoint.url.replace("127.0.0.1", "localhost"))).await;
    for name in ["address", "name"] {
        let status = world.reaches(name, Phase::Failed).await;
        assert_eq!(status.reason, Some(Reason::EgressDenied));
        assert!(status.standing.message.contains("--allow-egress"), "{}", status.standing.message);
    }
    assert_eq!(endpoint.all().len(), 0);
}

#[tokio::test]
async fn a_redirect_passes_the_guard_too() {
    let world = World::new().await;
    let denied = std::net::TcpListener::bind("127.0.0.2:0").unwrap();
    let target = format!("http://{}", denied.local_addr().unwrap());
    let endpoint = Endpoint::start(move |_| std::future::ready(Redirect::temporary(&target).into_response())).await;
    let _operator = world.operator(&["--deny-egress", "127.0.0.2/32"]).await;
    world.create("run", &call(&endpoint.url)).await;
    assert_eq!(world.reaches("run", Phase::Failed).await.reason, Some(Reason::EgressDenied));
    denied.set_nonblocking(true).unwrap();
    assert!(denied.accept().is_err(), "the denied address was dialled");
}
