//! The volume that the Jobs of one run share.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Execution, schema, words};

/// A PersistentVolumeClaim that is made for the first Job. It is deleted when the Execution succeeds, and otherwise with
/// the Execution. A retry takes it over.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Workspace {
    /// How much it holds, such as 1Gi.
    #[schemars(length(max = 20), pattern(r"^[0-9]+(\.[0-9]+)?(Ki|Mi|Gi|Ti|k|M|G|T)$"))]
    pub size: String,
    /// Default: the cluster's default class.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(schema::NAME))]
    pub storage_class_name: Option<String>,
    /// Jobs that run at once on several nodes need ReadWriteMany. Default: ReadWriteOnce.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 3))]
    pub access_modes: Vec<AccessMode>,
    /// Where each container sees it. Default: /workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 255), pattern("^/[^:]+$"))]
    pub mount_path: Option<String>,
    /// The group that owns the files, as in a pod's securityContext. It lets containers that are not root write.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 2_147_483_647))]
    pub fs_group: Option<u32>,
}

words! {
    /// How many nodes or pods may mount a volume at once.
    #[allow(missing_docs, reason = "these are Kubernetes' own words")]
    #[allow(clippy::enum_variant_names, reason = "these are Kubernetes' own words")]
    AccessMode { ReadWriteOnce, ReadWriteMany, ReadWriteOncePod }
}

impl Execution {
    pub(crate) fn workspace(&self) -> Option<&Workspace> {
        self.specs().find_map(|spec| spec.workspace.as_ref()).or_else(|| self.template()?.workspace.as_ref())
    }
}
