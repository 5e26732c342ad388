//! The Helm chart as it renders, with its alerts and its dashboard. `e2e/` installs it.

use std::process::Command;

use serde_json::Value;

use crate::{harness::*, metrics::documented_series};

const ALERTS: &str = include_str!("../../charts/redrive/files/alerts.yaml");

fn run(program: &str, args: &[&str]) -> Result<String, String> {
    let mut command = Command::new(program);
    let output = command
        .args(args)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .env("KUBECONFIG", server("KUBECONFIG"))
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr) + &text(output.stdout)) }
}

pub fn render(values: &str) -> Result<Vec<Value>, String> {
    render_chart("charts/redrive", values)
}

fn render_chart(folder: &str, values: &str) -> Result<Vec<Value>, String> {
    let text = run("helm", &["template", "redrive", folder, "--kube-version=1.32.0", "--set", values])?;
    Ok(serde_saphyr::from_multiple(&text).unwrap())
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("no {kind}"))
}

/// Every string in `value` that is under the key `name`.
fn all<'a>(value: &'a Value, name: &str) -> Vec<&'a str> {
    let inner: Vec<_> = value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(|fields| fields.values()))
        .collect();
    value[name].as_str().into_iter().chain(inner.into_iter().flat_map(|inner| all(inner, name))).collect()
}

/// `helm upgrade --reuse-values` gives the new chart the old one's defaults, and none of its own.
#[test]
fn the_values_of_each_release_render_as_the_current_defaults_do() {
    let copy = tempfile::tempdir().unwrap();
    let folder = copy.path().to_str().unwrap();
    run("cp", &["-R", "charts/redrive/.", folder]).unwrap();
    for old_defaults in of_each_release("values.yaml") {
        std::fs::write(copy.path().join("values.yaml"), old_defaults).unwrap();
        for values in [
            "replicas=2",
            "namespaces={shop}",
            "healInterval=0,rbac.resourceSteps=false,eventPolicy.enabled=false",
            "history.secretName=db,ingress.enabled=true,publicUrl=https://example.com",
        ] {
            assert_eq!(render_chart(folder, values).unwrap(), render(values).unwrap(), "{values}");
        }
    }
}

#[test]
fn bad_values_are_refused_with_their_name() {
    for (values, name) in [
        ("replica=3", "replica"),
        ("maxStall=soon", "maxStall"),
        ("maxStall=5", "maxStall"),
        ("pollRate=-1", "pollRate"),
        ("memoryBudget=256MB", "memoryBudget"),
        ("namespaces={Shop}", "namespaces"),
        ("allowEgress={everywhere}", "allowEgress"),
        ("allowEgress={10.0.0.0/99}", "allowEgress"),
        ("denyEgress={999.1.1.1}", "denyEgress"),
        ("egressProxy=proxy.example:3128", "egressProxy"),
        ("noProxy={host:80}", "noProxy"),
        ("publicUrl=hooks.example.com", "publicUrl"),
        ("ports.http=9090", "ports"),
        ("ingress.enabled=true", "publicUrl"),
        ("ingress.enabled=true,publicUrl=https://example.com/hooks", "publicUrl"),
        ("ingress.enabled=true,publicUrl=https://example.com,ports.public=8080", "ports"),
        ("httpRoute.enabled=true,publicUrl=https://example.com", "httpRoute.parentRefs"),
        ("ports.http=80", "http"),
        ("history.secretName=postgres://db", "secretName"),
        ("history.retention=long", "retention"),
        ("console.publicUrl=https://example.com/redrive", "publicUrl"),
        ("logFormat=xml", "logFormat"),
        ("leaderElect=false", "replicas"),
    ] {
        let refusal = render(values).unwrap_err();
        assert!(refusal.contains(name), "{refusal}");
    }
}

#[test]
fn a_lease_and_a_callback_secret_of_ones_own_reach_the_flags_and_the_role() {
    let objects = Value::from(render("leaderElectLease=blue,callbackSecret=signing").unwrap()).to_string();
    for part in ["--leader-elect-lease=blue", "--callback-secret=signing", r#"["blue"]"#, r#"["signing"]"#] {
        assert!(objects.contains(part), "{part}");
    }
}

#[tokio::test]
async fn the_ingress_and_the_http_route_lead_only_to_the_port_for_webhooks_and_callbacks() {
    assert!(!Value::from(render("replicas=2").unwrap()).to_string().contains("8081"));
    let values = "publicUrl=https://hooks.example.com:8443/,ingress.enabled=true,ingress.tlsSecret=tls,ingress.className=c,\
        httpRoute.enabled=true,httpRoute.parentRefs[0].name=public";
    let objects = render(values).unwrap();
    let (ingress, route) = (of_kind(&objects, "Ingress"), &of_kind(&objects, "HTTPRoute")["spec"]);
    let rule = &ingress["spec"]["rules"][0];
    assert_eq!(
        [&rule["host"], &ingress["spec"]["tls"][0]["hosts"][0], &route["hostnames"][0]],
        ["hooks.example.com"; 3]
    );
    assert_eq!(rule["http"]["paths"][0]["backend"]["service"], yaml("{name: redrive, port: {number: 8081}}"));
    assert_eq!(route["rules"][0]["backendRefs"], yaml("[{name: redrive, port: 8081}]"));
    assert_eq!(
        of_kind(&objects, "Service")["spec"]["ports"][2],
        yaml("{name: public, port: 8081, targetPort: public}")
    );
    let container = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["ports"][2], yaml("{name: public, containerPort: 8081}"));
    assert!(container["args"].as_array().unwrap().contains(&"--public-listen=[::]:8081".into()));

    let (world, mut ingress) = (World::new().await, ingress.clone());
    ingress["metadata"]["namespace"] = world.namespace.as_str().into();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, ingress.to_string()).unwrap();
    world.kubectl(&["create", "--filename", file.path().to_str().unwrap()]).await.unwrap();
}

#[test]
fn the_history_and_the_console_are_off_by_default_and_the_console_has_no_rights() {
    let plain = Value::from(render("replicas=2").unwrap()).to_string();
    assert!(!plain.contains("kube-public") && !plain.contains("--history") && !plain.contains("redrive-console"));
    let objects =
        render("history.secretName=runs,history.retention=0,console.enabled=true,namespaces={shop,bank}").unwrap();
    assert_eq!(
        of_kind(&objects, "ConfigMap")["data"],
        yaml("{namespace: default, name: redrive, namespaces: shop bank}")
    );
    let text = Value::from(objects.clone()).to_string();
    for part in
        ["--history-secret=runs", "--history-retention=0", r#"["runs"]"#, r#"["redrive:http"]"#, "--visitor-tokens"]
    {
        assert!(text.contains(part), "{part}");
    }
    assert!(objects.iter().all(|object| !object["subjects"].to_string().contains("console")));
    let unannounced = render("history.secretName=runs,history.announce=false").unwrap();
    assert!(!Value::from(unannounced).to_string().contains("kube-public"));
}

#[test]
fn the_memory_budget_is_a_quarter_of_the_limit_unless_it_is_set() {
    for (values, budget) in [
        ("replicas=2", "256Mi"),
        ("resources.limits.memory=1.5Gi", "384Mi"),
        ("resources.limits.memory=2G", "476Mi"),
        ("resources.limits.memory=536870912", "128Mi"),
        ("resources.limits.memory=32Mi", "16Mi"),
        ("resources.limits=null", "256Mi"),
        ("resources=null", "256Mi"),
        ("memoryBudget=100Mi", "100Mi"),
    ] {
        let objects = Value::from(render(values).unwrap()).to_string();
        assert!(objects.contains(&format!("\"--memory-budget={budget}\"")), "{values}");
    }
}

#[test]
fn every_flag_is_a_value_and_the_operator_takes_what_the_chart_passes() {
    let objects = render("history.secretName=runs,ingress.enabled=true,publicUrl=https://hooks.example.com,namespaces={a,b},allowEgress={10.0.0.0/8},denyEgress={::/0,fd00::},egressProxy=http://proxy.example:3128,noProxy={.svc,10.0.0.0/8,fd00::/8},ambientCredentials=true,maxStall=0,maxNoops=1000000").unwrap();
    let args = of_kind(&objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
    let args: Vec<_> = args.iter().map(|arg| arg.as_str().unwrap()).collect();
    let help = run(env!("CARGO_BIN_EXE_redrive"), &["operator", "--help"]).unwrap();
    for flag in help.split_whitespace().filter(|word| word.starts_with("--") && *word != "--help") {
        assert!(args.iter().any(|arg| arg.split('=').next() == Some(flag)), "{flag}");
    }
    // With no cluster to find, it gets as far as looking for one only if it has understood them all.
    let nowhere = Command::new(env!("CARGO_BIN_EXE_redrive"))
        .args(args)
        .env_clear()
        .env("KUBECONFIG", "/nonexistent")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&nowhere.stderr).contains("cannot find a cluster"), "{nowhere:?}");
}

#[test]
fn the_charts_readme_lists_every_value_and_its_version_is_the_crates() {
    let readme = include_str!("../../charts/redrive/README.md");
    for (name, value) in yaml(include_str!("../../charts/redrive/values.yaml")).as_object().unwrap() {
        let has_each_field = value.as_object().is_some_and(|fields| {
            !fields.is_empty() && fields.keys().all(|field| readme.contains(&format!("| `{name}.{field}` |")))
        });
        assert!(has_each_field || readme.contains(&format!("| `{name}` |")), "{name}");
    }
    assert_eq!(yaml(include_str!("../../charts/redrive/Chart.yaml"))["appVersion"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn the_monitoring_objects_carry_their_files_unchanged() {
    let objects = render(
        "serviceMonitor.enabled=true,prometheusRule.enabled=true,prometheusRule.labels.team=a,dashboard.enabled=true",
    )
    .unwrap();
    let rule = of_kind(&objects, "PrometheusRule");
    assert_eq!((&rule["spec"], &rule["metadata"]["labels"]["team"]), (&yaml(ALERTS), &"a".into()));
    assert_eq!(
        of_kind(&objects, "ConfigMap")["data"]["redrive.json"],
        include_str!("../../charts/redrive/files/dashboard.json")
    );
    assert_eq!(of_kind(&objects, "ServiceMonitor")["spec"]["endpoints"][0]["honorLabels"], true);
}

#[test]
fn each_alert_fires_in_one_case_is_quiet_in_another_and_is_in_the_runbook() {
    run("promtool", &["test", "rules", "tests/alerts/cases.yaml"]).unwrap();
    let cases = yaml(include_str!("../alerts/cases.yaml"));
    let cases: Vec<_> = cases["tests"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|test| test["alert_rule_test"].as_array().unwrap())
        .collect();
    for alert in all(&yaml(ALERTS), "alert") {
        let has = |fires: bool| {
            cases.iter().any(|case| case["alertname"] == alert && case["exp_alerts"][0].is_object() == fires)
        };
        assert!(
            has(true) && has(false) && include_str!("../../docs/runbook.md").contains(&format!("## {alert}\n")),
            "{alert}"
        );
    }
}

/// Another test holds `docs/metrics.md` against a real scrape.
#[test]
fn the_alerts_and_the_dashboard_are_promql_on_series_that_exist() {
    let (alerts, dashboard) =
        (yaml(ALERTS), serde_json::from_str(include_str!("../../charts/redrive/files/dashboard.json")).unwrap());
    let (series, queries) = (documented_series(), [all(&alerts, "expr"), all(&dashboard, "expr")].concat());
    for query in &queries {
        let words = query.split(|c: char| !c.is_alphanumeric() && c != '_');
        let names: Vec<_> = words.filter(|word| word.starts_with("redrive_") || word.starts_with("process_")).collect();
        assert!(
            !names.is_empty() && names.iter().all(|name| series.contains_key(name.trim_end_matches("_bucket"))),
            "{query}"
        );
    }
    let rules = queries.iter().enumerate().map(
        |(n, query)| serde_json::json!({"record": format!("q{n}"), "expr": query.replace("$__rate_interval", "5m")}),
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, serde_json::json!({"groups": [{"name": "all", "rules": Vec::from_iter(rules)}]}).to_string())
        .unwrap();
    run("promtool", &["check", "rules", file.path().to_str().unwrap()]).unwrap();
}

#[test]
fn the_chart_and_the_defaults_listen_on_both_address_families() {
    let objects = Value::from(render("ports.http=8001,ports.metrics=8002").unwrap()).to_string();
    assert!(objects.contains(r#""--listen=[::]:8001""#) && objects.contains(r#""--metrics-listen=[::]:8002""#));
    let help = run(env!("CARGO_BIN_EXE_redrive"), &["operator", "--help"]).unwrap();
    assert!(help.contains("[::]:8080]") && help.contains("[::]:9090]"), "{help}");
}
