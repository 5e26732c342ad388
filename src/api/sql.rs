//! The `sql` step, as users write it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{SecretRef, is_unset, schema};

/// One SQL statement. It has exactly one of postgres and clickhouse.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend(
    "x-kubernetes-validations" = schema::rule("has(self.postgres) != has(self.clickhouse)", SqlStep::ONE_DATABASE),
))]
#[non_exhaustive]
pub struct SqlStep {
    /// Runs the statement in PostgreSQL, in a transaction of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub postgres: Option<SqlDatabase>,
    /// Runs the statement in ClickHouse.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clickhouse: Option<SqlDatabase>,
    /// One statement, with $1, $2 and so on where the values of args belong. It cannot hold an expression.
    #[schemars(length(min = 1))]
    pub query: String,
    /// The values of $1, $2 and so on. Any string in them may hold `${{ CEL }}`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::any_values")]
    pub args: Vec<Value>,
    /// In PostgreSQL, records the step in the table redrive_steps in the same transaction, so that no crash or retry
    /// repeats the statement. In ClickHouse, gives an INSERT a deduplication token.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub exactly_once: bool,
    /// CEL on `result`. The statement is run again at each poll until this is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    /// CEL on `result` that gives the step's output. Default: the whole result, which has rows and rowCount.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
}

/// How to reach a database.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SqlDatabase {
    /// A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
    pub secret_ref: SecretRef,
}

impl SqlStep {
    pub(crate) const ONE_DATABASE: &'static str = "a sql step needs exactly one of postgres and clickhouse";

    pub(crate) fn secret_name(&self) -> Option<&str> {
        self.postgres.as_ref().or(self.clickhouse.as_ref()).map(|database| database.secret_ref.name.as_str())
    }
}
