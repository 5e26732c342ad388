//! A step has the rights of its service account, and no others.

use super::*;

const APPLY: &str = "{apply: {apiVersion: v1, kind: ConfigMap, metadata: {name: m}}}";

#[tokio::test]
async fn a_step_can_do_no_more_than_its_account_although_the_operator_can() {
    let (world, other) = (world_with("configmaps").await, World::new().await);
    grant(&world, ALL_VERBS, "rolebindings").await;
    world.secret("s", json!({"key": "value"})).await;
    let _operator = world.operator(&[]).await;
    let binding = "{apply: {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: more}, \
        roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: ServiceAccount, name: worker}]}}";
    for (resource, words) in [
        ("{get: {apiVersion: v1, kind: Secret, name: s}}", "worker\" cannot get resource \"secrets\""),
        ("{delete: {apiVersion: v1, kind: Secret, name: s}}", "worker\" cannot delete resource \"secrets\""),
        (&APPLY.replace("name: m", &format!("name: m, namespace: {}", other.namespace)), &other.namespace),
        ("{apply: {apiVersion: v1, kind: Namespace, metadata: {name: mine}}}", "cannot patch resource \"namespaces\""),
        (binding, "attempting to grant RBAC permissions not currently held"),
    ] {
        let step = step(&world, resource).await;
        assert_cause(&step, "Blocked", Reason::Forbidden, words);
        assert_eq!(step.attempts, 0);
    }
    assert!(stored(&world, "secret s").await.is_some());
    assert_eq!((stored(&other, "configmap m").await, stored(&world, "rolebinding more").await), (None, None));
}

#[tokio::test]
async fn the_account_is_the_executions_or_its_templates_or_default_and_cannot_be_edited() {
    let world = world_with("configmaps").await;
    let _operator = world.operator(&[]).await;
    let steps = format!("steps: [{{name: a, resource: {APPLY}}}]");
    world.template("t", &format!("serviceAccountName: worker\n{steps}")).await;
    world.create("shared", "template: t").await;
    world.create("own", "{template: t, serviceAccountName: other}").await;
    world.create("unset", &steps).await;
    world.reaches("shared", Phase::Succeeded).await;
    for (name, words) in [("own", "\"other\" does not exist"), ("unset", "\"default\" does not exist")] {
        assert_cause(&settled(&world, name).await.steps[0], "Blocked", Reason::Forbidden, words);
    }
    for (name, account) in [("own", json!("worker")), ("own", json!(null)), ("unset", json!("worker"))] {
        let refusal = world.try_patch(name, json!({"spec": {"serviceAccountName": account}})).await.unwrap_err();
        assert!(refusal.contains("serviceAccountName cannot be edited"), "{refusal}");
    }
}

#[tokio::test]
async fn the_commands_that_why_offers_give_the_missing_right() {
    let world = world_with("services").await;
    // An apply needs create as well, and the API server refuses that without saying why.
    grant(&world, "patch", "configmaps").await;
    let (_operator, shell) = (world.operator(&[]).await, Shell::of(&world));
    let class = format!(
        "{{apply: {{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {{name: {}}}, \
        spec: {{controller: example.com/none}}}}}}",
        world.namespace
    );
    for resource in [APPLY, &class] {
        let name = start(&world, &format!("steps: [{{name: a, resource: {resource}}}]")).await;
        assert_eq!(settled(&world, &name).await.reason, Some(Reason::Forbidden));
        let why = shell.json(&format!("redrive why {name}")).await;
        let commands = why["advice"].as_array().unwrap().iter().filter_map(|advice| advice["command"].as_str());
        let commands = Vec::from_iter(commands.filter(|command| command.starts_with("kubectl create")));
        assert_eq!(commands.len(), 2, "{why:#}");
        for command in commands {
            let ran = shell.quietly(command).await;
            assert_eq!(ran.code, 0, "{command}: {}", ran.stderr);
        }
        world.reaches(&name, Phase::Succeeded).await;
    }
}

#[tokio::test]
async fn a_refused_token_is_replaced_and_one_that_is_taken_for_someone_else_is_not_used() {
    let world = world_with("configmaps").await;
    let proxy = world.cluster.proxy().await;
    let _operator = world.operator_behind(&proxy, &[]).await;
    let admin = json!({"metadata": {}, "status": {"userInfo": {"username": "admin"}}});
    proxy.inject(move |line| line.contains("/selfsubjectreviews").then(|| reply(201, admin.clone())));
    let name = start(&world, &format!("steps: [{{name: a, resource: {APPLY}}}]")).await;
    assert_cause(&settled(&world, &name).await.steps[0], "Blocked", Reason::Forbidden, "the API server sees admin");
    assert_eq!(proxy.count(|line| line.contains("/configmaps")), 0);
    proxy.heal();
    world.reaches(&name, Phase::Succeeded).await;

    let tokens = || proxy.count(|line| line.contains("/worker/token"));
    let (before, seen) = (tokens(), AtomicUsize::new(0));
    proxy.inject(move |line| {
        (line.contains("/configmaps") && seen.fetch_add(1, Ordering::Relaxed) == 0).then(|| reply(401, json!({})))
    });
    assert_eq!((step(&world, APPLY).await.phase.as_str(), tokens()), ("Succeeded", before + 1));
}

#[tokio::test]
async fn the_charts_role_is_enough_and_its_value_takes_the_right_away() {
    let world = world_with("configmaps").await;
    let (namespace, shell) = (&world.namespace, Shell::of(&world));
    let install = async |is_allowed: bool| {
        let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/redrive");
        let values = format!("--set 'namespaces={{{namespace}}},rbac.resourceSteps={is_allowed}'");
        let render = format!("helm template redrive {chart} -n {namespace} --kube-version=1.32.0 {values}");
        let ran = shell.quietly(&format!("{render} -s templates/rbac.yaml | kubectl apply -f -")).await;
        assert_eq!(ran.code, 0, "{}", ran.stderr);
    };
    install(false).await;
    // A kubeconfig that impersonates shows, too, that no part of the operator's identity goes along with a step.
    let mut config = yaml(&std::fs::read_to_string(&world.cluster.kubeconfig).unwrap());
    config["users"][0]["user"]["as"] = format!("system:serviceaccount:{namespace}:redrive").into();
    shell.write("operator", config.to_string());
    let _operator = Operator::start(&shell.folder.join("operator"), &["--namespace", namespace]).await;
    let name = start(&world, &format!("steps: [{{name: a, resource: {APPLY}}}]")).await;
    assert_cause(&settled(&world, &name).await.steps[0], "Blocked", Reason::Forbidden, "rbac.resourceSteps");
    install(true).await;
    world.reaches(&name, Phase::Succeeded).await;
}
