//! What the history costs, how fast the console's pages are beside much work, and what open consoles cost healthy runs.

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    figures::{Rounds, Samples, Target, print, time},
    floor::{BURSTS, burst},
    harness::{Cluster, Console, Database, HistoryDatabase, Operator, eventually_equals},
    namespace::Namespace,
    service::Service,
};

const LIVE: usize = 10_000;
const RECORDED: usize = 1_000_000;
const CONSOLES: usize = 10;
/// As in the console's script.
const UPDATE_EVERY: Duration = Duration::from_secs(3);
const ROUNDS: usize = 7;

async fn wait_until_recorded(operator: &Operator) {
    eventually_equals(Some(0.0), async || operator.scrape().await.get("redrive_history_unrecorded", &[])).await;
}

/// Rounds are long, and end only once the backlog is empty, so that no writing to the history falls into the other side's time.
pub async fn measure_recording() {
    let (service, mut rounds) = (Service::start().await, Rounds::default());
    let (recorded, plain) = (Namespace::new("Execution").await, Namespace::new("Execution").await);
    let history = HistoryDatabase::new(&Cluster::shared().await, &recorded.name).await;
    let (recorder, _other) = (recorded.operator(&history.flags()).await, plain.operator(&[]).await);
    let spec = service.chain(3);
    for _ in 0..ROUNDS {
        let (mut with, mut without) = (0.0, 0.0);
        for _ in 0..BURSTS {
            with += burst(async || _ = recorded.run(&spec).await).await;
            let recording = Duration::from_secs_f64(time(wait_until_recorded(&recorder)).await / 1000.0);
            without += burst(async || _ = plain.run(&spec).await).await;
            // The other side gets the same rest.
            sleep(recording).await;
        }
        rounds.0.push((without / 1000.0, with / 1000.0));
    }
    rounds.print(
        "throughput with the history on: the time of the same runs without it, and with it",
        "s",
        Target::AtLeast(0.9),
    );
}

/// Copies one real row, as the runs of 20 templates over 80 days, of which one in 50 has failed.
async fn fill_history(history: &HistoryDatabase, namespace: &str) {
    let copies = format!(
        "INSERT INTO redrive_executions
        SELECT '{namespace}', 'order-' || n, gen_random_uuid(), 't' || n % 20, CASE WHEN n % 50 = 1 THEN 'Failed' ELSE phase END,
            CASE WHEN n % 50 = 1 THEN 'CallFailed' END, step, message, done, jsonb_build_object('team', 'team-' || n % 7),
            jsonb_build_object('order', n, 'region', 'r' || n % 3), at, at + interval '2 s', NULL, '1', object
        FROM (SELECT * FROM redrive_executions LIMIT 1) AS run, generate_series(1, {RECORDED}) AS n,
            date_trunc('second', now() - ({RECORDED} - n) * interval '7 s') AS at;
        INSERT INTO redrive_outcomes
        SELECT date_trunc('hour', finished_at), namespace, template, phase, count(*) FROM redrive_executions
        WHERE template IS NOT NULL GROUP BY 1, 2, 3, 4 ON CONFLICT DO NOTHING"
    );
    history.sql(&copies).await;
    Database::Postgres.sql(&format!("VACUUM ANALYZE {}.redrive_executions", history.schema)).await;
}

pub async fn measure_pages() {
    let (namespace, service, cluster) =
        (Namespace::new("Execution").await, Service::start().await, Cluster::shared().await);
    let history = HistoryDatabase::new(&cluster, &namespace.name).await;
    let operator = namespace.operator(&[&history.flags()[..], &["--poll-rate", "0"]].concat()).await;
    let healthy = service.chain(3);
    namespace.run(&healthy).await;
    namespace.run(&service.chain(200)).await;
    wait_until_recorded(&operator).await;
    namespace.fill(LIVE, &service.blocked("/", 1), "Tombstoned").await;
    fill_history(&history, &namespace.name).await;
    let template = json!({"apiVersion": "redrive.dev/v1alpha1", "kind": "ExecutionTemplate", "metadata": {"name": "t3"}, "spec": healthy});
    namespace
        .client
        .write(reqwest::Method::POST, &namespace.path.replace("executions", "executiontemplates"), &template)
        .await;

    let console = Console::for_visitors(&cluster.kubeconfig, Some(&operator)).await;
    // Each visitor is another user, so that they share no more than real ones do.
    let mut tokens = Vec::new();
    for number in 0..CONSOLES {
        tokens.push(
            cluster
                .account(&namespace.name, &format!("viewer-{number}"), Some(&namespace.name), "get,list,watch")
                .await,
        );
    }
    let (scope, own) = (format!("namespace={}", namespace.name), format!("/namespaces/{}", namespace.name));
    let of_runs = [
        "",
        "search=order",
        "search=order-17",
        "search=654321",
        "search=absent",
        "search=order%3D17",
        "search=region%3Dr1",
        "template=t3&phase=Failed",
        "phase=Cancelled",
        "phase=Tombstoned",
        "labelSelector=team%3Dteam-3",
        "labelSelector=team%3Dnone",
        "since=7d&phase=Succeeded",
        "template=t3&search=order-1",
        "continue=1795000000_a_a",
    ];
    let lists =
        ["/", "/templates", "/catalogs", "/policies", "/webhooks", "/bulk/wake"].map(|path| format!("{path}?{scope}"));
    let objects = ["runs/run-5", "runs/run-1", "runs/run-1?graph=all", "runs/order-17", "templates/t3"]
        .map(|path| format!("{own}/{path}"));
    let urls =
        Vec::from_iter(lists.into_iter().chain(objects).chain(of_runs.map(|terms| format!("/runs?{scope}&{terms}"))));
    let mut medians = Vec::new();
    for url in &urls {
        // The first visit waits for the list.
        eventually_equals(200, async || console.get(&tokens[0], url).await.0).await;
        let mut samples = Samples::default();
        for _ in 0..9 {
            let load =
                async { assert!(!console.page(&tokens[0], url).await.contains("history is unavailable"), "{url}") };
            samples.0.push(time(load).await);
        }
        eprintln!("{:6.1} ms, at worst {:6.1} ms: {url}", samples.median(), samples.quantile(1.0));
        medians.push(samples.median());
    }
    let (medians, beside) = (Samples(medians), "beside 10,000 live Executions and a million recorded");
    print(&format!("the middle one of {} pages, {beside}", urls.len()), medians.median(), " ms", Target::None);
    print("the slowest of them", medians.quantile(1.0), " ms", Target::AtMost(300.0));

    let open = [&urls[0], &urls[11], &urls[0], &urls[6], &urls[10]];
    let keep_open = |at: usize| {
        let (console, token, url) = (&console, &tokens[at], open[at % open.len()]);
        async move {
            sleep(UPDATE_EVERY * at as u32 / CONSOLES as u32).await;
            loop {
                console.page(token, url).await;
                sleep(UPDATE_EVERY).await;
            }
        }
    };
    let p50 = async || {
        let mut samples = Samples::default();
        for _ in 0..200 {
            samples.0.push(namespace.run(&healthy).await);
        }
        samples.median()
    };
    let mut rounds = Rounds::default();
    for _ in 0..ROUNDS {
        let beside = tokio::select! {
            p50 = p50() => p50,
            _ = join_all((0..CONSOLES).map(keep_open)) => unreachable!(),
        };
        // Its watches are part of the cost. A stopped process reads nothing, and the API server soon ends them.
        console.signal("STOP");
        rounds.0.push((beside, p50().await));
        console.signal("CONT");
        sleep(UPDATE_EVERY).await;
        eventually_equals(200, async || console.get(&tokens[0], &urls[0]).await.0).await;
    }
    rounds.print("p50 of a healthy run beside ten open consoles, and alone", "ms", Target::AtMost(1.1));
    print("the console's memory beside those 10,000", console.peak_mib(), " MiB", Target::None);
}
