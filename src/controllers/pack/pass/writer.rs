//! Each row says which PackReconcile wrote it. So two that keep overwriting each other's rows can both notice, even from
//! different namespaces or clusters.

use std::fmt;

use kube::ResourceExt;
use sha2::{Digest, Sha256};

use crate::{
    api::PackReconcile,
    controllers::pack::catalog::{RowState, RowSummary},
};

/// The value of the column `writer`: a namespace and a name, and a hash of the endpoint.
pub struct RowWriter {
    name: String,
    store: String,
}

impl RowWriter {
    pub fn of(object: &PackReconcile) -> Self {
        let endpoint = object.spec.source.endpoint.as_deref().unwrap_or_default().trim_end_matches('/');
        let name = format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any());
        Self { name, store: hex::encode(&Sha256::digest(endpoint)[..4]) }
    }

    /// What to say if `new` replaces a row that another PackReconcile has written, and is going to write back.
    pub(super) fn conflict(&self, stored: &RowSummary, new: &RowSummary) -> Option<String> {
        let (other, store) = stored.writer.split_once(' ').filter(|(other, _)| *other != self.name)?;
        let states = [stored.state, new.state];
        let field = if stored.format != new.format {
            "format"
        } else if states.contains(&RowState::Marker)
            && stored.state != new.state
            && !states.contains(&RowState::Missing)
        {
            "trigger.marker"
        } else if store != self.store {
            "source.endpoint"
        } else {
            return None;
        };
        Some(format!(
            "PackReconcile {other} writes the same keys of this table with another {field}, and the two overwrite \
             each other; give one of them a table of its own"
        ))
    }
}

impl fmt::Display for RowWriter {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {}", self.name, self.store)
    }
}
