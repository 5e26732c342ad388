//! `--egress-proxy` and `--no-proxy`.

use super::*;

/// `me:p@ss` in base64.
const PROXY_LOGIN: &str = "Basic bWU6cEBzcw==";

#[tokio::test]
async fn a_plain_call_goes_to_the_proxy_unless_its_host_is_exempt() {
    let (world, endpoint, proxy) = (World::new().await, Endpoint::never_done().await, Endpoint::never_done().await);
    let address = format!("http://me:p%40ss@{}", proxy.host());
    let operator = world.operator(&["--egress-proxy", &address, "--no-proxy", "127.0.0.0/8"]).await;
    let by_name = format!("{}/a?b", endpoint.url.replace("127.0.0.1", "localhost"));
    for url in [&by_name, &endpoint.url] {
        assert_eq!(call(&world, json!({"url": url})).await.phase, StepPhase::Succeeded);
    }
    let ([proxied], [direct]) = (&proxy.all()[..], &endpoint.all()[..]) else { panic!("{:?}", proxy.all()) };
    assert_eq!((&proxied.path, proxied.header("proxy-authorization")), (&by_name, Some(PROXY_LOGIN)));
    assert_eq!((direct.path.as_str(), direct.header("proxy-authorization")), ("/", None));
    assert!(!operator.log().contains("p%40ss"));
}

#[tokio::test]
async fn an_https_call_passes_through_a_tunnel_and_its_server_never_sees_the_proxys_password() {
    let (world, authority) = (World::new().await, Authority::new().await);
    let endpoint = Endpoint::start_tls(authority.server_config(false).await, async |_| reply(200, json!({}))).await;
    let relay = Relay::start(&endpoint.url).await;
    world.secret("tls", json!({"ca.crt": authority.certificate()})).await;
    world.try_policy("p", "tls: {secretRef: {name: tls}}").await.unwrap();
    let _operator = world.operator(&["--egress-proxy", &format!("http://me:p%40ss@{}", relay.address)]).await;
    let step = step(&world, json!({"policy": "p", "http": {"url": endpoint.url}})).await;
    assert_eq!(step.phase, StepPhase::Succeeded, "{}", step.message);
    let [head] = &relay.heads()[..] else { panic!("{:?}", relay.heads()) };
    assert!(head.starts_with(&format!("CONNECT {} ", endpoint.host())) && head.contains(PROXY_LOGIN), "{head}");
    assert_eq!(endpoint.all()[0].header("proxy-authorization"), None);
}

#[tokio::test]
async fn the_guard_lets_the_proxy_be_reached_and_still_checks_addresses_and_exempt_hosts() {
    let (world, endpoint, proxy) = (World::new().await, Endpoint::never_done().await, Endpoint::never_done().await);
    let by_name = |endpoint: &Endpoint| endpoint.url.replace("127.0.0.1", "localhost");
    let flags = ["--namespace", &world.namespace, "--egress-proxy", &by_name(&proxy)];
    let operator = Operator::start(&world.cluster.kubeconfig, &flags).await;
    assert_eq!(call(&world, json!({"url": by_name(&endpoint)})).await.phase, StepPhase::Succeeded);
    assert_eq!(call(&world, json!({"url": endpoint.url})).await.reason, Some(Reason::EgressDenied));
    operator.kill().await;

    let _operator = Operator::start(&world.cluster.kubeconfig, &[&flags[..], &["--no-proxy=localhost"]].concat()).await;
    assert_eq!(call(&world, json!({"url": by_name(&endpoint)})).await.reason, Some(Reason::EgressDenied));
    assert_eq!((proxy.all().len(), endpoint.all().len()), (1, 0));
}

#[tokio::test]
async fn a_proxy_that_gives_no_tunnel_is_named_and_the_call_does_not_go_around_it() {
    let (world, authority) = (World::new().await, Authority::new().await);
    let endpoint = Endpoint::start_tls(authority.server_config(false).await, async |_| reply(200, json!({}))).await;
    let proxy = Endpoint::start(async |_| reply(407, json!({}))).await;
    let _operator = world.operator(&["--egress-proxy", &proxy.url]).await;
    let step = call(&world, json!({"url": endpoint.url})).await;
    assert_failed(&step, Reason::CallFailed, "the operator's --egress-proxy gave no connection");
}

#[tokio::test]
async fn a_bad_proxy_flag_is_refused_without_its_password() {
    for (flag, words) in [
        ("--egress-proxy=socks5://me:hunter2@localhost", "invalid --egress-proxy"),
        ("--egress-proxy=me:hunter2@localhost:3128", "invalid --egress-proxy"),
        ("--no-proxy=localhost:80", "with no scheme and no port"),
    ] {
        let output = redrive("/nonexistent".as_ref()).args(["operator", flag]).output().await.unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && error.contains(words) && !error.contains("hunter2"), "{error}");
    }
}
