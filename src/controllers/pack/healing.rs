//! Says which Secrets may mend a pass that has failed.

use crate::{
    api::{PackReason, PackReconcileSpec, SecretVersions},
    runtime::Mendable,
};

/// Each store words a refused login in its own way, and the catalog's Secret holds its address too. So any failure of
/// the bucket or the catalog waits for the Secrets that the pass has read.
pub fn mendable(spec: &PackReconcileSpec, reason: Option<PackReason>, just_read: Option<SecretVersions>) -> Mendable {
    use PackReason::{CatalogFailed, EgressDenied, HeadFailed, IndexFailed, ListFailed, SecretMissing};
    let named = match reason {
        _ if spec.suspend => return Mendable::default(),
        Some(SecretMissing) => [spec.source.secret_ref.as_ref(), Some(&spec.catalog.table().secret_ref)],
        Some(ListFailed | HeadFailed | IndexFailed | CatalogFailed | EgressDenied) => [None, None],
        _ => return Mendable::default(),
    };
    let named_secrets = named.into_iter().flatten().map(|secret| secret.name.clone()).collect();
    Mendable { secret_users: vec![just_read], named_secrets, ..Mendable::default() }
}
