//! Reads a catalog as its users do: with SQL.

use tokio_postgres::{NoTls, SimpleQueryMessage};

use super::server;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Database {
    Postgres,
    ClickHouse,
}

impl Database {
    pub fn url(self) -> String {
        server(&format!("{}_URL", self.field().to_uppercase()))
    }

    /// Its name in `spec.catalog`.
    pub fn field(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::ClickHouse => "clickhouse",
        }
    }

    /// Each row as its values with `|` between them. NULL is empty.
    pub async fn sql(self, sql: &str) -> Vec<String> {
        match self {
            Self::Postgres => {
                let (client, connection) = tokio_postgres::connect(&self.url(), NoTls).await.unwrap();
                tokio::spawn(connection);
                let line = |message| match message {
                    SimpleQueryMessage::Row(row) => {
                        Some(Vec::from_iter((0..row.len()).map(|at| row.get(at).unwrap_or_default())).join("|"))
                    }
                    _ => None,
                };
                client.simple_query(sql).await.unwrap().into_iter().filter_map(line).collect()
            }
            Self::ClickHouse => {
                let mut url: url::Url = self.url().parse().unwrap();
                url.set_query(Some(&format!("default_format=JSONCompact&database={}", url.path().trim_matches('/'))));
                url.set_path("/");
                let response = reqwest::Client::builder()
                    .no_proxy()
                    .build()
                    .unwrap()
                    .post(url)
                    .body(sql.to_owned())
                    .send()
                    .await
                    .unwrap();
                let (status, text) = (response.status(), response.text().await.unwrap());
                assert!(status.is_success(), "{sql}: {text}");
                let value = |value: &serde_json::Value| match value {
                    serde_json::Value::Null => String::new(),
                    other => other.as_str().map_or_else(|| other.to_string(), str::to_owned),
                };
                let table: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
                let rows = table["data"].as_array().into_iter().flatten();
                rows.map(|row| Vec::from_iter(row.as_array().unwrap().iter().map(value)).join("|")).collect()
            }
        }
    }
}
