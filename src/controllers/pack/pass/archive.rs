//! Decides from a listing alone, where it can, that an object in archival storage needs no HEAD.
//!
//! A listing gives each object's storage class, but a restored object keeps its class. AWS lists that it is restored.
//! In other stores only a HEAD shows it, so their archived objects are looked at in some passes only.

use crate::{
    api::Format,
    connect::s3::ListedObject,
    controllers::pack::catalog::{RowState, RowSummary},
};

const PASSES_BETWEEN_CHECKS: u32 = 9;

/// Says which passes check the archive: the first, every tenth, and one that is asked for. It is kept in memory only.
#[derive(Default)]
pub struct ArchiveSchedule {
    passes_left: u32,
    last_request: Option<String>,
}

impl ArchiveSchedule {
    /// Whether the pass that starts now is one of them. `request` is the value of `redrive.dev/requestedAt`.
    pub fn is_due(&mut self, request: Option<&String>) -> bool {
        if self.last_request.as_ref() != request {
            *self = Self { passes_left: 0, last_request: request.cloned() };
        }
        self.passes_left == 0
    }

    /// A check that is due stays due until a pass has finished.
    pub fn pass_finished(&mut self) {
        self.passes_left = self.passes_left.checked_sub(1).unwrap_or(PASSES_BETWEEN_CHECKS);
    }
}

/// What one pass does about the objects that are listed as archived.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ArchivePolicy {
    /// The listing shows restored copies, so an object is looked at only if its row disagrees.
    FollowListing,
    /// The listing may be hiding a restored copy, and this pass finds out.
    Check,
    /// It may be, and this pass leaves the rows as they are.
    Skip,
}

impl ArchivePolicy {
    pub fn new(store_lists_restores: bool, is_check_due: bool) -> Self {
        match (store_lists_restores, is_check_due) {
            (true, _) => Self::FollowListing,
            (false, true) => Self::Check,
            (false, false) => Self::Skip,
        }
    }

    /// Whether the row of an object that is listed as archived may stand, if archival storage has a say in that.
    ///
    /// A pack whose footer has been read keeps its row, because it would take a restore to get its entries back.
    pub fn keeps(self, row: &RowSummary, listed: &ListedObject, format: Format) -> Option<bool> {
        if !listed.is_archived || row.etag != listed.etag || row.size != listed.size || row.format != format.as_str() {
            return None;
        }
        match row.state {
            RowState::Archived => Some(self != Self::Check),
            RowState::Indexed if format == Format::Opaque && self != Self::Skip => Some(false),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_pass_every_tenth_and_one_that_is_asked_for_check_the_archive() {
        let mut schedule = ArchiveSchedule::default();
        let request = "now".to_owned();
        let due = (0..26).filter(|pass| {
            let is_due = schedule.is_due(Some(&request).filter(|_| *pass >= 13));
            if *pass != 13 {
                schedule.pass_finished();
            }
            is_due
        });
        assert_eq!(Vec::from_iter(due), [0, 10, 13, 14, 24]);
    }
}
