//! The `PackReconcile` resource and its spec.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Backoff, BackoffConfig, Duration, GiveUp, PackReconcileStatus, Trigger, is_unset, schema, words};

/// Which files to index, and where.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "redrive.dev",
    version = "v1alpha1",
    kind = "PackReconcile",
    namespaced,
    status = "PackReconcileStatus",
    category = "redrive",
    doc = "Keeps a SQL catalog complete against an S3 bucket. A pass that does not finish is owed until one does.",
    selectable = ".status.phase",
    selectable = ".status.reason",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Packs", type_ = "integer", json_path = ".status.packs"),
    printcolumn(name = "Rejected", type_ = "integer", json_path = ".status.rejected"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Noops", type_ = "integer", json_path = ".status.budget.noops"),
    printcolumn(name = "Finished", type_ = "date", json_path = ".status.lastFinishedAt"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Pending", type_ = "integer", json_path = ".status.trigger.pending", priority = 1),
    printcolumn(name = "Trigger", type_ = "string", json_path = ".status.trigger.reason", priority = 1),
    printcolumn(name = "Queue", type_ = "string", json_path = ".status.queue.reason", priority = 1),
    printcolumn(name = "GiveUps", type_ = "integer", json_path = ".status.budget.giveUps", priority = 1),
    printcolumn(name = "Tombstoned", type_ = "date", json_path = ".status.tombstonedAt", priority = 1),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = 1)
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PackReconcileSpec {
    /// The bucket, and which of its objects are packs. Nothing is ever written to it.
    pub source: Source,
    /// Parquet: an entry for each row group. DmiPack: one for each tensor. Opaque: any file, with no entries.
    pub format: Format,
    /// The database: exactly one of postgres and clickhouse.
    pub catalog: Catalog,
    /// The time from the end of one pass to the next. With 0, a pass runs only at the operator's
    /// start, on request, and when one is owed. Default: 10m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Duration>,
    /// Whether a pass runs when an operator takes charge of this object. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reconcile_on_start: Option<bool>,
    /// How the bucket's notifications arrive, so that packs are indexed without waiting for a pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notifications: Option<Notifications>,
    /// Starts an Execution for each pack that is new or has changed, and records how it ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<Trigger>,
    /// Ends the pass under way. No pass starts, the trigger pauses, and notifications are refused.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub suspend: bool,
    /// How soon an owed pass runs again. The wait is `pollInterval × 2^noops`, up to `maxBackoff`.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub backoff: Backoff,
    /// When those retries end. The pass stays owed, and `interval` still fires.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub give_up: GiveUp,
}

/// Objects in an S3 bucket.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Source {
    /// The bucket's name.
    #[schemars(length(max = 255), pattern(r"^[a-zA-Z0-9][-._a-zA-Z0-9]*$"))]
    pub bucket: String,
    /// Only keys that begin with this.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 1024))]
    pub prefix: String,
    /// Only keys that end with this. Default: .parquet, .dmi-pack, or for Opaque any ending.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub suffix: Option<String>,
    /// Only keys that match one of these globs, after the prefix. `*` stops at a slash, and `**` does not. Default: all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(min = 1, max = 256)))]
    pub include: Vec<String>,
    /// No keys that match one of these globs, after the prefix.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(min = 1, max = 256)))]
    pub exclude: Vec<String>,
    /// The URL of a store other than AWS. It may have a path, but no query and no credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), pattern(r"^https?://[^/@?#\s]+(/[^?#\s]*)?$"))]
    pub endpoint: Option<String>,
    /// Path: the bucket's name begins the path of a request. VirtualHost: it begins the host name.
    /// Default: Path with an endpoint, and otherwise VirtualHost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub addressing: Option<Addressing>,
    /// Default: us-east-1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(r"^[a-zA-Z0-9][-a-zA-Z0-9]*$"))]
    pub region: Option<String>,
    /// A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and optionally AWS_SESSION_TOKEN
    /// and ca.crt. Without one, access is anonymous, unless the operator has --ambient-credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
}

words! {
    /// Where a request names its bucket.
    #[allow(missing_docs, reason = "described on the field, which is what kubectl explain shows")]
    Addressing { Path, VirtualHost }
}

words! {
    /// How packs are read.
    #[allow(missing_docs, reason = "described on the field, which is what kubectl explain shows")]
    Format { Parquet, DmiPack, Opaque }
}

/// A database, and the table in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Catalog {
    /// PostgreSQL. The URL is like postgres://user:password@host/database?sslmode=verify-full.
    Postgres(Table),
    /// ClickHouse, over HTTP. The URL is like https://user:password@host:8443/database.
    ClickHouse(Table),
}

/// Where the catalog's tables are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Table {
    /// A Secret with the key url (or uri), and optionally ca.crt, tls.crt and tls.key.
    pub secret_ref: SecretRef,
    /// The table of packs, which the operator creates, along with others whose names begin so. Default: packs.
    #[serde(default = "default_table")]
    #[schemars(length(max = 48), pattern(r"^[a-z_][a-z0-9_]*$"))]
    pub table: String,
}

fn default_table() -> String {
    "packs".to_owned()
}

/// A fixed token for the notify route, a queue, or both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Notifications {
    /// A Secret whose key token is a fixed bearer token for the notify route, for senders that cannot hold a
    /// Kubernetes token.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub secret_ref: SecretRef,
    /// An SQS queue that the bucket sends its events to. It is read with the source's credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sqs: Option<SqsQueue>,
}

/// A queue that serves only this PackReconcile. A message is deleted once the rows of its keys are stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SqsQueue {
    /// Such as `https://sqs.eu-west-1.amazonaws.com/123456789012/lake-events`.
    #[schemars(length(max = 512), pattern(r"^https?://[^/@?#\s]+/[^?#\s]+$"))]
    pub queue_url: String,
}

/// A Secret of the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(length(max = 253), pattern(schema::NAME))]
    pub name: String,
}

impl Source {
    pub(crate) fn region(&self) -> &str {
        self.region.as_deref().unwrap_or("us-east-1")
    }
}

impl Catalog {
    pub(crate) fn table(&self) -> &Table {
        let (Self::Postgres(table) | Self::ClickHouse(table)) = self;
        table
    }
}

impl PackReconcileSpec {
    pub(crate) fn backoff_config(&self) -> BackoffConfig {
        let defaults = BackoffConfig {
            poll_interval: Duration::from_millis(500),
            max_backoff: Duration::from_secs(30),
            // With no interval, nothing else would ever run the owed pass.
            max_noops: if self.interval().is_zero() { 0 } else { 225 },
            max_stall: Duration::default(),
        };
        defaults.overridden_by(&self.backoff, &self.give_up)
    }

    pub(crate) fn interval(&self) -> Duration {
        self.interval.unwrap_or(Duration::from_secs(600))
    }

    /// The queue to read, unless the object is suspended.
    pub(crate) fn active_queue(&self) -> Option<&SqsQueue> {
        self.notifications.as_ref()?.sqs.as_ref().filter(|_| !self.suspend)
    }

    /// Whether a key is among those that this spec is about, before its globs have their say.
    pub(crate) fn may_cover(&self, key: &str) -> bool {
        key.starts_with(&self.source.prefix) && (key.ends_with(self.suffix()) || self.is_marker(key))
    }

    fn marker(&self) -> Option<&str> {
        self.trigger.as_ref()?.marker.as_deref()
    }

    /// Whether a key is that of a file which says that its directory is complete. Such a file is no pack.
    pub(crate) fn is_marker(&self, key: &str) -> bool {
        self.marker().is_some_and(|marker| key.rsplit('/').next() == Some(marker))
    }

    pub(crate) fn suffix(&self) -> &str {
        let own = match self.format {
            Format::Parquet => ".parquet",
            Format::DmiPack => ".dmi-pack",
            Format::Opaque => "",
        };
        self.source.suffix.as_deref().unwrap_or(own)
    }

    /// Whether a pass under the other spec does the same work.
    pub(crate) fn has_same_target(&self, other: &Self) -> bool {
        (&self.source, self.format, &self.catalog) == (&other.source, other.format, &other.catalog)
            && self.marker() == other.marker()
    }
}
