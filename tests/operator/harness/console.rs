//! The console, as the process that users run; a database for the history; and users with few rights.

use std::{path::Path, process::Stdio};

use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout},
};

use super::{Cluster, Database, Operator, eventually, redrive};

pub struct Console {
    process: Child,
    printed: Lines<BufReader<ChildStdout>>,
    pub url: String,
    /// The last URL that it has printed.
    pub link: String,
    /// It follows no redirect.
    pub http: reqwest::Client,
}

impl Console {
    pub async fn start(kubeconfig: &Path, operator: Option<&Operator>, flags: &[&str]) -> Self {
        let mut command = redrive(kubeconfig);
        command
            .args(["ui", "--listen=127.0.0.1:0"])
            .args(flags)
            .envs(operator.map(|it| ("REDRIVE_OPERATOR_URL", &it.url)));
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let printed = BufReader::new(process.stdout.take().unwrap()).lines();
        let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build().unwrap();
        let mut console = Self { process, printed, url: String::new(), link: String::new(), http };
        console.read_link().await;
        console.url = url::Url::parse(&console.link).unwrap().origin().ascii_serialization();
        console
    }

    /// As in the cluster. The kubeconfig is the administrator's, whose rights must never show.
    pub async fn for_visitors(kubeconfig: &Path, operator: Option<&Operator>) -> Self {
        Self::start(kubeconfig, operator, &["--visitor-tokens"]).await
    }

    pub async fn read_link(&mut self) {
        let line = self.printed.next_line().await.unwrap().expect("the console has ended");
        self.link = line[line.find("http://").unwrap()..].to_owned();
    }

    /// The status and the text of a page, as behind a proxy that passes on this token.
    pub async fn get(&self, token: &str, path: &str) -> (u16, String) {
        let response = self.http.get(format!("{}{path}", self.url)).bearer_auth(token).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub async fn page(&self, token: &str, path: &str) -> String {
        let (status, text) = self.get(token, path).await;
        assert_eq!(status, 200, "{path}: {text}");
        text
    }

    /// Sends a form, as one of the console's own pages does.
    pub async fn post(&self, token: &str, path: &str, body: &str) -> (u16, String) {
        let request = self.http.post(format!("{}{path}", self.url)).bearer_auth(token).header("origin", &self.url);
        let response = request.body(body.to_owned()).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub fn signal(&self, signal: &str) {
        let pid = self.process.id().unwrap().to_string();
        assert!(
            std::process::Command::new("sh")
                .args(["-c", "kill -s \"$0\" \"$1\"", signal, &pid])
                .status()
                .unwrap()
                .success()
        );
    }

    #[allow(dead_code, reason = "the benchmarks use it")]
    pub fn peak_mib(&self) -> f64 {
        let process = procfs::process::Process::new(self.process.id().unwrap() as i32).unwrap();
        process.status().unwrap().vmhwm.unwrap() as f64 / 1024.0
    }
}

/// A role and a schema of its own in the shared PostgreSQL, and the Secret that names them.
pub struct HistoryDatabase {
    pub schema: String,
    secret: String,
}

impl HistoryDatabase {
    pub async fn new(cluster: &Cluster, namespace: &str) -> Self {
        let (schema, secret) = (namespace.replace('-', "_"), format!("history-{namespace}"));
        let role = format!("CREATE ROLE {schema} LOGIN PASSWORD 'history'; CREATE SCHEMA AUTHORIZATION {schema}");
        Database::Postgres.sql(&role).await;
        let mut url: url::Url = Database::Postgres.url().parse().unwrap();
        url.set_username(&schema).and(url.set_password(Some("history"))).unwrap();
        // As an editor would save it.
        let url = format!("url={url}\r\n");
        cluster
            .kubectl(&["-n", "default", "create", "secret", "generic", &secret, "--from-literal", &url])
            .await
            .unwrap();
        Self { schema, secret }
    }

    pub fn flags(&self) -> [&str; 2] {
        ["--history-secret", &self.secret]
    }

    pub async fn sql(&self, sql: &str) -> Vec<String> {
        Database::Postgres.sql(&format!("SET search_path = {}; {sql}", self.schema)).await
    }

    /// Ends its connections and refuses new ones, or lets them in again.
    pub async fn set_down(&self, is_down: bool) {
        let schema = &self.schema;
        self.sql(&format!("ALTER ROLE {schema} {}", if is_down { "NOLOGIN" } else { "LOGIN" })).await;
        self.sql(&format!(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {is_down} AND usename = '{schema}'"
        ))
        .await;
    }
}

impl Cluster {
    /// Makes a service account that has these verbs on our kinds and on logs, in one namespace or in all. Gives its token.
    pub async fn account(&self, home: &str, name: &str, scope: Option<&str>, verbs: &str) -> String {
        let (role, subject) = (format!("{home}-{name}"), format!("{home}:{name}"));
        let kinds = "executions,executiontemplates,packreconciles,steppolicies,webhooks.redrive.dev,pods,pods/log";
        let binding = if scope.is_some() { "rolebinding" } else { "clusterrolebinding" };
        let place = scope.unwrap_or(home);
        for command in [
            vec!["-n", home, "create", "serviceaccount", name],
            vec!["create", "clusterrole", &role, "--verb", verbs, "--resource", kinds],
            vec!["-n", place, "create", binding, &role, "--clusterrole", &role, "--serviceaccount", &subject],
        ] {
            self.kubectl(&command).await.unwrap();
        }
        let (verb, user) = (verbs.split(',').next().unwrap(), format!("system:serviceaccount:{subject}"));
        eventually(async || self.kubectl(&["-n", place, "auth", "can-i", verb, "executions", "--as", &user]).await)
            .await;
        self.kubectl(&["-n", home, "create", "token", name]).await.unwrap().trim().to_owned()
    }
}
