//! A StepPolicy's `auth`, `tls` and `hosts`.

use axum::response::Response;

use super::*;

/// `me:hunter22` in base64.
const CLIENT: &str = "Basic bWU6aHVudGVyMjI=";

fn token(request: &Received, expires_in: Value) -> Response {
    reply(200, json!({"access_token": format!("token-{}", request.earlier), "expires_in": expires_in}))
}

/// Creates the policy `p` and its Secret. `oauth2` adds to its settings.
async fn oauth2_policy(world: &World, endpoint: &Endpoint, mut oauth2: Value) {
    world.secret("client", json!({"clientId": "me", "clientSecret": "hunter22"})).await;
    oauth2["tokenUrl"] = format!("{}/token", endpoint.url).into();
    oauth2["secretRef"] = json!({"name": "client"});
    world.try_policy("p", &json!({"hosts": [endpoint.host()], "auth": {"oauth2": oauth2}}).to_string()).await.unwrap();
}

async fn get(world: &World, url: &str) -> StepStatus {
    step(world, json!({"policy": "p", "http": {"url": url, "output": "response.body"}})).await
}

fn authorizations(endpoint: &Endpoint, path: &str) -> Vec<String> {
    endpoint.at(path).iter().map(|request| request.header("authorization").unwrap_or_default().to_owned()).collect()
}

#[tokio::test]
async fn callers_share_one_token_which_is_stored_nowhere_and_follows_its_secret() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |request| match request.path.as_str() {
        "/token" => token(&request, json!(3600)),
        _ => reply(200, json!(request.header("authorization"))),
    })
    .await;
    oauth2_policy(&world, &endpoint, json!({"scopes": ["read", "write"], "parameters": {"audience": "crm"}})).await;
    let operator = world.operator(&[]).await;
    for step in join_all([&endpoint.url; 20].map(|url| get(&world, url))).await {
        assert_eq!(step.output, Some(masked("Bearer ***")), "{}", step.message);
    }
    assert_eq!(authorizations(&endpoint, "/"), ["Bearer token-0"; 20]);
    assert_eq!(authorizations(&endpoint, "/token"), [CLIENT]);
    assert_eq!(endpoint.at("/token")[0].body, "grant_type=client_credentials&scope=read+write&audience=crm");

    world.change_secret("client", json!({"clientSecret": "rotated"})).await;
    get(&world, &format!("{}/later", endpoint.url)).await;
    assert_eq!(authorizations(&endpoint, "/later"), ["Bearer token-1"]);
    let stored = world.kubectl(&["get", "executions,steppolicies,events", "-o=json"]).await.unwrap() + &operator.log();
    assert!(!stored.contains("token-") && !stored.contains("hunter"));
}

#[tokio::test]
async fn a_token_is_renewed_before_it_expires() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |request| token(&request, json!("1"))).await;
    oauth2_policy(&world, &endpoint, json!({"credentialsIn": "Body"})).await;
    let _operator = world.operator(&[]).await;
    let steps = json!([
        {"name": "a", "policy": "p", "http": {"url": endpoint.url}},
        {"name": "age", "needs": ["a"], "sleep": "850ms"},
        {"name": "b", "needs": ["age"], "policy": "p", "http": {"url": endpoint.url}},
    ]);
    run(&world, json!({"steps": steps})).await;
    assert_eq!(authorizations(&endpoint, "/"), ["Bearer token-0", "Bearer token-1"]);
    let asked = &endpoint.at("/token")[0];
    assert_eq!(
        (asked.header("authorization"), asked.body.as_str()),
        (None, "grant_type=client_credentials&client_id=me&client_secret=hunter22")
    );
}

#[tokio::test]
async fn after_a_401_the_call_is_made_once_more_with_a_new_token_and_the_same_key() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |request| match (request.path.as_str(), request.earlier) {
        ("/token", _) => token(&request, Value::Null),
        ("/revoked", 1..) => reply(200, json!({})),
        _ => reply(401, json!(request.header("authorization"))),
    })
    .await;
    oauth2_policy(&world, &endpoint, json!({})).await;
    let _operator = world.operator(&[]).await;
    let step = get(&world, &format!("{}/revoked", endpoint.url)).await;
    assert_eq!((step.phase, step.attempts, keys(&endpoint.at("/revoked")).len()), (StepPhase::Succeeded, 1, 1));
    assert_eq!(authorizations(&endpoint, "/revoked"), ["Bearer token-0", "Bearer token-1"]);
    let step = get(&world, &format!("{}/never", endpoint.url)).await;
    assert_failed(&step, Reason::CallFailed, "answered 401: Bearer ***");
    assert_eq!(authorizations(&endpoint, "/never"), ["Bearer token-1", "Bearer token-2"]);
}

#[tokio::test]
async fn a_refused_login_counts_as_a_401_and_a_busy_token_endpoint_is_retried() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |request| match (request.path.as_str(), request.earlier) {
        ("/token", 0) => reply(400, json!({"error": "invalid_client", "got": "hunter22"})),
        ("/token", 1) => reply(200, json!({"jwt": "hunter-of-another-name"})),
        ("/token", 2) => reply(404, json!("no such page")),
        ("/token", 3) => reply(503, json!("busy")),
        _ => token(&request, json!(3600)),
    })
    .await;
    oauth2_policy(&world, &endpoint, json!({})).await;
    let _operator = world.operator(&[]).await;
    let retried = || step(&world, json!({"policy": "p", "retry": {}, "http": {"url": endpoint.url}}));
    let refused = retried().await;
    assert_failed(&refused, Reason::CallFailed, r#"answered 400 to the client in Secret "client""#);
    assert_eq!((refused.output.as_ref().map(|output| &output["status"]), refused.attempts), (Some(&json!(401)), 1));
    let (unusable, absent) = (retried().await, retried().await);
    assert_failed(&unusable, Reason::InvalidRequest, "not with JSON that has an access_token");
    assert_failed(&absent, Reason::InvalidRequest, "answered 404; check auth.oauth2.tokenUrl");
    assert!(!format!("{refused:?}{unusable:?}").contains("hunter"));
    assert_eq!(endpoint.at("/").len(), 0);
    let busy = retried().await;
    assert_eq!((busy.phase, busy.attempts), (StepPhase::Succeeded, 2));
}

#[tokio::test]
async fn work_that_is_stuck_on_a_refused_login_resumes_when_the_clients_secret_changes() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |request| match request.header("authorization") {
        Some(CLIENT) => reply(400, json!({"error": "invalid_client"})),
        _ => token(&request, json!(3600)),
    })
    .await;
    oauth2_policy(&world, &endpoint, json!({})).await;
    let _operator = world.operator(crate::healing::OFTEN).await;
    let step = json!({"name": "a", "policy": "p", "http": {"url": endpoint.url, "until": "true"}});
    let spec = json!({"backoff": {"pollInterval": "10ms"}, "giveUp": {"maxNoops": 1}, "steps": [step]});
    world.try_create("run", spec).await.unwrap();
    world.reaches("run", Phase::Tombstoned).await;
    world.change_secret("client", json!({"clientSecret": "rotated"})).await;
    world.reaches("run", Phase::Succeeded).await;
    assert_eq!(endpoint.at("/").len(), 1);
}

#[tokio::test]
async fn a_token_is_read_after_a_byte_order_mark() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |_| "\u{feff}{\"access_token\": \"abcdef\"}".into_response()).await;
    oauth2_policy(&world, &endpoint, json!({})).await;
    let _operator = world.operator(&[]).await;
    assert_eq!(get(&world, &endpoint.url).await.phase, StepPhase::Succeeded);
    assert_eq!(authorizations(&endpoint, "/"), ["Bearer abcdef"]);
}

#[tokio::test]
async fn a_key_that_is_sent_as_the_user_name_is_masked_in_a_failure() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |_| reply(403, json!("key k3yOfTheTracker is revoked"))).await;
    world.secret("login", json!({"username": "k3yOfTheTracker", "password": "api_token"})).await;
    let policy = json!({"auth": {"basic": {"secretRef": {"name": "login"}}}, "hosts": [endpoint.host()]});
    world.try_policy("p", &policy.to_string()).await.unwrap();
    let _operator = world.operator(&[]).await;
    let step = get(&world, &endpoint.url).await;
    assert_failed(&step, Reason::CallFailed, "key *** is revoked");
    assert_eq!(step.output.unwrap()["body"], masked("key *** is revoked"));
}

#[tokio::test]
async fn credentials_go_only_to_the_policys_hosts() {
    let (world, elsewhere) = (World::new().await, Endpoint::never_done().await);
    let target = format!("{}/redirected", elsewhere.url);
    let endpoint = Endpoint::start(move |_| std::future::ready(Redirect::temporary(&target).into_response())).await;
    let auth = json!({"basic": {"secretRef": {"name": "login"}}});
    let refusal = world.try_policy("p", &json!({"auth": auth}).to_string()).await.unwrap_err();
    assert!(refusal.contains("list the hosts"), "{refusal}");
    world.secret("login", json!({"username": "me", "password": "hunter22\n"})).await;
    world.try_policy("p", &json!({"auth": auth, "hosts": [endpoint.host()]}).to_string()).await.unwrap();
    let _operator = world.operator(&[]).await;

    assert_eq!(get(&world, &endpoint.url).await.phase, StepPhase::Succeeded);
    assert_eq!(authorizations(&endpoint, "/"), [CLIENT]);
    assert_eq!(authorizations(&elsewhere, "/redirected"), [""]);
    assert_failed(&get(&world, &elsewhere.url).await, Reason::InvalidRequest, "not in spec.hosts of StepPolicy \"p\"");
    assert_eq!(elsewhere.all().len(), 1);
    let own = json!({"url": format!("{}/own", endpoint.url), "headers": {"Authorization": "Mine"}});
    step(&world, json!({"policy": "p", "http": own})).await;
    assert_eq!(authorizations(&endpoint, "/own"), ["Mine"]);
}

#[tokio::test]
async fn credentials_do_not_follow_a_redirect_out_of_tls() {
    let (world, authority, plain) = (World::new().await, Authority::new().await, Endpoint::never_done().await);
    let target = plain.url.clone();
    let redirect = move |_| std::future::ready(Redirect::temporary(&target).into_response());
    let secure = Endpoint::start_tls(authority.server_config(false).await, redirect).await;
    world.secret("all", json!({"username": "me", "password": "hunter22", "ca.crt": authority.certificate()})).await;
    let policy = "{hosts: [127.0.0.1], auth: {basic: {secretRef: {name: all}}}, tls: {secretRef: {name: all}}}";
    world.try_policy("p", policy).await.unwrap();
    let _operator = world.operator(&[]).await;
    assert_eq!(get(&world, &secure.url).await.phase, StepPhase::Succeeded);
    assert_eq!([authorizations(&secure, "/"), authorizations(&plain, "/")], [[CLIENT], [""]]);
}

#[tokio::test]
async fn a_token_request_passes_the_egress_guard() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    let denied = std::net::TcpListener::bind("127.0.0.2:0").unwrap();
    world.secret("client", json!({"clientId": "me", "clientSecret": "hunter22"})).await;
    let oauth2 =
        json!({"tokenUrl": format!("http://{}", denied.local_addr().unwrap()), "secretRef": {"name": "client"}});
    world.try_policy("p", &json!({"hosts": [endpoint.host()], "auth": {"oauth2": oauth2}}).to_string()).await.unwrap();
    let _operator = world.operator(&["--deny-egress", "127.0.0.2/32"]).await;
    assert_failed(&get(&world, &endpoint.url).await, Reason::EgressDenied, "127.0.0.2");
    denied.set_nonblocking(true).unwrap();
    assert!(denied.accept().is_err() && endpoint.all().is_empty());
}

#[tokio::test]
async fn a_policys_certificates_are_used_for_its_calls_alone_and_follow_their_secret() {
    let (world, authority) = (World::new().await, Authority::new().await);
    let endpoint = Endpoint::start_tls(authority.server_config(true).await, async |_| reply(200, json!("in"))).await;
    world.secret("tls", json!({"ca.crt": authority.certificate()})).await;
    world.try_policy("p", "tls: {secretRef: {name: tls}}").await.unwrap();
    let _operator = world.operator(&[]).await;
    assert_eq!(get(&world, &endpoint.url).await.reason, Some(Reason::CallFailed));

    let (certificate, key) = authority.issue().await;
    world.change_secret("tls", json!({"tls.crt": certificate, "tls.key": key})).await;
    let step = get(&world, &endpoint.url).await;
    assert_eq!(step.output, Some(json!("in")), "{}", step.message);
    assert_failed(&call(&world, json!({"url": endpoint.url})).await, Reason::CallFailed, "UnknownIssuer");
    assert_eq!(endpoint.all().len(), 1);
}

#[tokio::test]
async fn a_secret_that_a_policy_cannot_use_blocks_its_steps_and_says_what_is_wrong() {
    let (world, endpoint, authority) = (World::new().await, Endpoint::never_done().await, Authority::new().await);
    let ((certificate, _), (_, other_key)) = (authority.issue().await, authority.issue().await);
    let _operator = world.operator(&[]).await;
    let cases = [
        ("basic", json!({"username": "me"}), r#"has no key "password""#),
        ("basic", json!({"username": "a:b", "password": "c"}), "holds a colon"),
        ("tls", json!({"cert": "x"}), "has neither ca.crt"),
        ("tls", json!({"ca.crt": "x"}), "ca.crt does not hold certificates"),
        ("tls", json!({"tls.crt": certificate}), r#"has no key "tls.key""#),
        ("tls", json!({"tls.crt": certificate, "tls.key": "x"}), "tls.key does not hold a private key"),
        ("tls", json!({"tls.crt": certificate, "tls.key": other_key}), "do not make a usable pair"),
    ];
    for (number, (field, data, words)) in cases.into_iter().enumerate() {
        let name = format!("case-{number}");
        let part = json!({field: {"secretRef": {"name": name}}});
        let policy = if field == "tls" { part } else { json!({"auth": part, "hosts": [endpoint.host()]}) };
        world.secret(&name, data).await;
        world.try_policy(&name, &policy.to_string()).await.unwrap();
        world.create(&name, &format!("steps: [{{name: a, policy: {name}, http: {{url: '{}'}}}}]", endpoint.url)).await;
        let blocked = world.history.first(&name, |status| status.reason == Some(Reason::SecretMissing)).await;
        assert!(blocked.standing.message.contains(words), "{}", blocked.standing.message);
    }
    assert_eq!(endpoint.all().len(), 0);
}

#[tokio::test]
async fn a_policy_with_a_fault_shows_it_and_its_steps_resume_once_it_is_corrected() {
    let (world, endpoint) = (World::new().await, Endpoint::never_done().await);
    world.try_policy("p", "retry: {if: 'params.x'}").await.unwrap();
    let _operator = world.operator(&[]).await;
    let step = json!({"name": "a", "policy": "p", "http": {"url": endpoint.url}});
    let spec = json!({"backoff": {"pollInterval": "10ms"}, "giveUp": {"maxNoops": 1}, "steps": [step]});
    world.try_create("run", spec).await.unwrap();
    let stuck = world.reaches("run", Phase::Tombstoned).await;
    assert_eq!((stuck.reason, endpoint.all().len()), (Some(Reason::PolicyMissing), 0));
    assert!(stuck.standing.message.contains("spec.retry.if"), "{}", stuck.standing.message);
    let reason = async || world.kubectl(&["get", "steppolicy", "p", "-o=jsonpath={.status.reason}"]).await.unwrap();
    eventually_equals("InvalidSpec".to_owned(), reason).await;

    let patch = json!({"spec": {"retry": {"if": "response.status == 400"}}}).to_string();
    world.kubectl(&["patch", "steppolicy", "p", "--type=merge", "--patch", &patch]).await.unwrap();
    world.reaches("run", Phase::Succeeded).await;
    eventually_equals(String::new(), reason).await;
}
