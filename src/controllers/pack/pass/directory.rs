//! Compares one directory of the bucket with the catalog, just before a trigger loads that directory as a whole.

use std::collections::HashMap;

use super::IndexingContext;
use crate::{
    api::PackReason,
    controllers::pack::{
        PackError,
        catalog::{DIRECTORY_KEYS, KeyFacts},
        keys::directory_of,
    },
};

/// A listing also goes through all that is below the directory. This is a million objects.
const MAX_PAGES: usize = 1000;

impl IndexingContext<'_> {
    /// The keys right in `directory` on which the bucket and `known` disagree, and its marker.
    pub async fn doubtful_keys_in(&self, directory: &str, known: &[KeyFacts]) -> Result<Vec<String>, PackError> {
        let mut unlisted: HashMap<_, _> = known.iter().map(|facts| (&facts.key, &facts.etag)).collect();
        let (mut keys, mut token) = (Vec::new(), None::<String>);
        for _ in 0..MAX_PAGES {
            let page = self.store.list(directory, None, token.as_deref()).await?;
            for object in page.objects {
                let is_known = unlisted.remove(&object.key) == Some(&object.etag) && !self.spec.is_marker(&object.key);
                if !is_known && directory_of(&object.key) == directory && self.filter.covers(&object.key) {
                    keys.push(object.key);
                }
            }
            token = page.next;
            if token.is_none() || keys.len() > DIRECTORY_KEYS {
                keys.extend(unlisted.into_keys().cloned());
                keys.sort();
                keys.dedup();
                return Ok(keys);
            }
        }
        let message =
            format!("the directory {directory:?} has packs and a marker, and too many objects below it to list");
        Err(PackError::new(PackReason::ListFailed, message))
    }
}
