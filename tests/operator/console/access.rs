//! Who gets in, and that each visitor can do what their own rights allow, and nothing else.

use super::*;

#[tokio::test]
async fn a_viewer_an_editor_and_a_user_of_one_namespace_have_their_own_rights() {
    let (shop, bank) = (World::new().await, World::new().await);
    let (_history, operator) = crate::history::with_history(&shop, &["--namespace", &bank.namespace]).await;
    for (world, name) in [(&shop, "shop"), (&bank, "bank")] {
        world
            .create(&format!("{name}-live"), &format!("{{{TOMBSTONE}, steps: [{{name: a, event: {{type: go}}}}]}}"))
            .await;
        world.create(&format!("{name}-gone"), "{ttl: {succeeded: '0'}, steps: [{name: a, sleep: 0}]}").await;
        world.reaches(&format!("{name}-live"), Phase::Tombstoned).await;
        crate::history::is_deleted(world, &format!("{name}-gone")).await;
    }
    let (cluster, home) = (&shop.cluster, shop.namespace.as_str());
    let viewer = cluster.account(home, "viewer", None, "get,list,watch").await;
    let editor = cluster.account(home, "editor", None, "get,list,watch,create,patch").await;
    let tenant = cluster.account(home, "tenant", Some(home), "get,list,patch").await;
    let console = Console::for_visitors(&cluster.kubeconfig, Some(&operator)).await;
    let of_bank = format!("namespace={}", bank.namespace);
    let live = run_path(&bank, "bank-live");

    // The viewer comes first, so that the tenant meets lists which are in memory already.
    let pages = [
        format!("/?{of_bank}"),
        format!("/runs?{of_bank}"),
        format!("/bulk/wake?{of_bank}"),
        live.clone(),
        run_path(&bank, "bank-gone"),
    ];
    for path in &pages {
        assert!(console.page(&viewer, path).await.contains(">bank-"), "{path}");
    }
    for path in pages.into_iter().chain([format!("/templates?{of_bank}"), format!("{live}/logs")]) {
        let (status, text) = console.get(&tenant, &path).await;
        assert!(status == 403 && !text.contains(">bank-") && !text.contains("Tombstoned"), "{path}: {text}");
    }
    for token in [&viewer, &tenant] {
        for (action, body) in
            [("wake", ""), ("cancel", ""), ("retry", ""), ("rerun", ""), ("skip", "step=a"), ("send", "type=go")]
        {
            assert_eq!(console.post(token, &format!("{live}/{action}"), body).await.0, 403, "{action}");
        }
    }
    let before = bank.executions.get("bank-live").await.unwrap();
    assert_eq!((before.metadata.generation, before.metadata.annotations, bank.names().await.len()), (Some(1), None, 1));

    let browser = signed_in(&console, &viewer, &live).await;
    browser.shows("You may look at this run, but not change it").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('main button:enabled:not(.copy)').length").await, 0);
    check_looks(&browser, "viewer").await;
    browser.click("button.account").await;
    browser.press("Sign out").await;
    browser.shows("The console acts with your Kubernetes token").await;
    browser.fill("token", "expired").await;
    browser.press("Sign in").await;
    browser.shows("does not accept this token").await;
    check_looks(&browser, "sign-in").await;
    browser.fill("token", &format!(" Bearer {tenant} ")).await;
    browser.press("Sign in").await;
    browser.shows(&format!("1 run in the namespace {home}")).await;
    browser.press("Runs").await;
    browser.shows("shop-gone").await;
    browser.goto(&format!("{}/?{of_bank}", console.url)).await.unwrap();
    browser.shows("may not list executions").await;
    check_looks(&browser, "forbidden").await;

    assert_eq!(console.post(&editor, &format!("{live}/send"), "type=go").await.0, 303);
    bank.reaches("bank-live", Phase::Succeeded).await;
    assert_eq!(console.post(&tenant, &run_path(&shop, "shop-live/cancel"), "uid=another").await.0, 404);
    assert_eq!(console.post(&tenant, &run_path(&shop, "shop-live/cancel"), "").await.0, 303);
    shop.reaches("shop-live", Phase::Cancelled).await;
}

#[tokio::test]
async fn a_link_works_once_and_only_the_consoles_own_pages_change_anything() {
    let world = World::new().await;
    world.create("run", "steps: [{name: a, sleep: 1h}]").await;
    let mut console = Console::start(&world.cluster.kubeconfig, None, &[]).await;
    let (http, url, first_link) = (console.http.clone(), console.url.clone(), console.link.clone());
    let page = format!("{url}{}", run_path(&world, "run"));
    let status = async |request: reqwest::RequestBuilder| request.send().await.unwrap().status().as_u16();
    assert_eq!(status(http.get(&page)).await, 303);
    assert_eq!(status(http.get(&page).bearer_auth(world.cluster.admin_token())).await, 303);

    assert_eq!(status(http.get(&first_link)).await, 200, "opening the link does not use it up");
    let sign_in = |link: &str| {
        http.post(format!("{url}/sign-in")).header("origin", &url).body(link.split_once('?').unwrap().1.to_owned())
    };
    let signed_in = sign_in(&first_link).send().await.unwrap();
    let (cookie, attributes) = signed_in.headers()["set-cookie"].to_str().unwrap().split_once(';').unwrap();
    assert!(attributes.contains("HttpOnly") && attributes.contains("SameSite=Lax"), "{attributes}");
    assert_eq!(status(sign_in(&first_link)).await, 422);
    console.read_link().await;
    assert_eq!(status(sign_in(&console.link)).await, 303);

    let shown = http.get(&page).header("cookie", cookie).send().await.unwrap();
    let policy = shown.headers()["content-security-policy"].to_str().unwrap();
    assert!(
        shown.status() == 200 && policy.starts_with("default-src 'none'") && !policy.contains("unsafe"),
        "{policy}"
    );
    let suspend = || http.post(format!("{page}/suspend")).header("cookie", cookie);
    assert_eq!(status(http.get(&page).header("cookie", cookie).header("host", "other.example")).await, 421);
    assert_eq!(status(http.get(format!("{page}/suspend")).header("cookie", cookie)).await, 404);
    assert_eq!(status(suspend()).await, 403);
    assert_eq!(status(suspend().header("origin", "http://127.0.0.1:1")).await, 403);
    assert!(!world.executions.get("run").await.unwrap().spec.suspend);
    assert_eq!(status(suspend().header("origin", &url)).await, 303);
    assert!(world.executions.get("run").await.unwrap().spec.suspend);

    assert_eq!(status(http.post(format!("{url}/sign-out")).header("cookie", cookie).header("origin", &url)).await, 303);
    assert_eq!(status(http.get(&page).header("cookie", cookie)).await, 303);
    let refused = Shell::of(&world).quietly("redrive ui --listen 0.0.0.0:0").await;
    assert!(refused.code == 1 && refused.stderr.contains("--visitor-tokens"), "{}", refused.stderr);
}
