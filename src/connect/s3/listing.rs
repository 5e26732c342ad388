//! Lists a bucket's keys, exactly as they were stored.
//!
//! Keys are asked for in their encoded form, since XML cannot hold every character. Some stores say that they have
//! encoded them and have not, or leave a `+` as it is. No page shows that by itself: `a+b` is also how AWS writes
//! `a b`. So keys that could be read in two ways are put to the store, until one settles it.

use std::sync::OnceLock;

use aws_sdk_s3::{
    operation::list_objects_v2::{ListObjectsV2Output, builders::ListObjectsV2FluentBuilder},
    types::{EncodingType, Object, OptionalObjectAttributes},
};
use percent_encoding::percent_decode_str;

use super::{BodyLimit, BucketClient, S3Error, is_archival, unquoted};

/// A page has 1,000 keys of up to 1 KiB, and encoding may triple a key. This is about twice that.
const PAGE_LIMIT: BodyLimit = BodyLimit::OfAll(8 << 20);

/// What a listing says about one object.
#[derive(Clone, Debug)]
pub struct ListedObject {
    pub key: String,
    pub etag: String,
    pub size: u64,
    pub last_modified: i64,
    /// Whether its storage class is archival, and the listing shows no restored copy.
    pub is_archived: bool,
}

/// One page of a listing, which has up to 1,000 objects.
pub struct ListingPage {
    pub objects: Vec<ListedObject>,
    /// The token of the next page, if there is one.
    pub next: Option<String>,
}

/// Whether `%` and `+` stand for themselves in the keys that a store calls encoded, once that is known.
#[derive(Default)]
pub(super) struct KeySpelling {
    percent_is_literal: OnceLock<bool>,
    plus_is_literal: OnceLock<bool>,
}

/// Undoes the encoding of keys in listings and notifications, in which `+` is a space.
pub fn form_decode(key: &str) -> Option<String> {
    percent_decode(&key.replace('+', " "))
}

fn percent_decode(text: &str) -> Option<String> {
    percent_decode_str(text).decode_utf8().ok().map(Into::into)
}

impl BucketClient {
    /// Whether listings say which archived objects have been restored. Only AWS is asked, because a store may refuse
    /// a header that it does not know. Its directory buckets have no archive.
    pub fn lists_restores(&self) -> bool {
        self.is_aws && !self.bucket.ends_with("--x-s3")
    }

    /// Reads one page of the keys under `prefix`: the first after the key `after`, or the one that `token` names.
    pub async fn list(&self, prefix: &str, after: Option<&str>, token: Option<&str>) -> Result<ListingPage, S3Error> {
        let request = self.list_request(prefix).set_start_after(after.map(str::to_owned));
        let page = self.send_list(request.set_continuation_token(token.map(str::to_owned))).await?;
        let next = match (page.is_truncated, page.next_continuation_token.clone().filter(|next| !next.is_empty())) {
            (Some(false), _) => None,
            (_, Some(next)) if Some(next.as_str()) == token => {
                return Err(self.list_error("the store gave the same page again"));
            }
            (_, Some(next)) => Some(next),
            (Some(true), None) => return Err(self.list_error("a page was truncated, and gave no token for the next")),
            (None, None) => return Err(self.list_error("the answer does not say that the listing is complete")),
        };
        Ok(ListingPage { objects: self.objects_of(page).await?, next })
    }

    /// What a listing says about this one key. It comes before all others that begin with it.
    pub(super) async fn find(&self, key: &str) -> Result<Option<ListedObject>, S3Error> {
        let page = self.send_list(self.list_request(key).max_keys(1)).await?;
        Ok(self.objects_of(page).await?.into_iter().find(|object| object.key == key))
    }

    fn list_request(&self, prefix: &str) -> ListObjectsV2FluentBuilder {
        let request =
            self.client.list_objects_v2().bucket(&self.bucket).prefix(prefix).encoding_type(EncodingType::Url);
        request.set_optional_object_attributes(
            self.lists_restores().then(|| vec![OptionalObjectAttributes::RestoreStatus]),
        )
    }

    async fn send_list(&self, request: ListObjectsV2FluentBuilder) -> Result<ListObjectsV2Output, S3Error> {
        let page = request.customize().interceptor(PAGE_LIMIT).send().await;
        page.map_err(|error| self.request_error(&error, |problem| self.list_error(&problem)))
    }

    fn list_error(&self, problem: &str) -> S3Error {
        S3Error::List { bucket: self.bucket.clone(), problem: problem.to_owned() }
    }

    async fn objects_of(&self, page: ListObjectsV2Output) -> Result<Vec<ListedObject>, S3Error> {
        let is_encoded = page.encoding_type == Some(EncodingType::Url);
        let mut objects = Vec::with_capacity(page.contents().len());
        for Object { key, e_tag, size, last_modified, storage_class, restore_status, .. } in
            page.contents.unwrap_or_default()
        {
            let key = match key {
                Some(listed) if is_encoded && listed.contains(['%', '+']) => self.decode_key(&listed).await?,
                plain => plain,
            };
            let is_restored = restore_status.is_some_and(|status| status.restore_expiry_date.is_some());
            objects.push(ListedObject {
                key: key.ok_or_else(|| self.list_error("a key is missing, or is not UTF-8"))?,
                etag: unquoted(e_tag.as_deref().unwrap_or_default()).to_owned(),
                size: size.unwrap_or(0).unsigned_abs(),
                last_modified: last_modified.map_or(0, |time| time.secs()),
                is_archived: storage_class.is_some_and(|class| is_archival(class.as_str())) && !is_restored,
            });
        }
        Ok(objects)
    }

    async fn decode_key(&self, listed: &str) -> Result<Option<String>, S3Error> {
        if self.is_aws {
            return Ok(form_decode(listed));
        }
        let KeySpelling { percent_is_literal, plus_is_literal } = &self.spelling;
        let (with_plus, with_space) = (percent_decode(listed), form_decode(listed));
        let decoded = [with_plus.as_deref(), with_space.as_deref()];
        if listed.contains('%') && self.is_spelled(listed, &decoded, listed, percent_is_literal).await? {
            return Ok(Some(listed.to_owned()));
        }
        let Some(key) = &with_plus else { return Ok(None) };
        let keeps_plus = !listed.contains('+') || self.is_spelled(key, &decoded[1..], listed, plus_is_literal).await?;
        Ok(if keeps_plus { with_plus } else { with_space })
    }

    /// Whether what the store lists as `listed` is `key`, and not one of `others`. An answer that is proved holds for all
    /// keys. One that is not, as for an object that cannot be read or has just been deleted, holds only for this one.
    async fn is_spelled(
        &self,
        key: &str,
        others: &[Option<&str>],
        listed: &str,
        proved: &OnceLock<bool>,
    ) -> Result<bool, S3Error> {
        if let Some(known) = proved.get() {
            return Ok(*known);
        }
        let ask = async {
            if self.lists_first(key, listed).await? {
                // A store that decodes a prefix twice would pass that test.
                match self.client.head_object().bucket(&self.bucket).key(key).send().await {
                    Ok(_) => return Ok(*proved.get_or_init(|| true)),
                    Err(error) => match error.raw_response().map(|it| it.status().as_u16()) {
                        Some(404) => {}
                        Some(400 | 403) => return Ok(true),
                        _ => return Err(self.request_error(&error, |problem| self.list_error(&problem))),
                    },
                }
            }
            for other in others.iter().flatten() {
                if self.lists_first(other, listed).await? {
                    return Ok(*proved.get_or_init(|| false));
                }
            }
            Ok(false)
        };
        Box::pin(ask).await
    }

    /// Whether the first key under `prefix` is listed as `listed`.
    async fn lists_first(&self, prefix: &str, listed: &str) -> Result<bool, S3Error> {
        match self.list_request(prefix).max_keys(1).customize().interceptor(PAGE_LIMIT).send().await {
            Ok(page) => Ok(page.contents().iter().any(|object| object.key() == Some(listed))),
            // Such a prefix may be too long, or lie outside the one that the credentials may list.
            Err(error) if error.raw_response().is_some_and(|it| matches!(it.status().as_u16(), 400 | 403 | 404)) => {
                Ok(false)
            }
            Err(error) => Err(self.request_error(&error, |problem| self.list_error(&problem))),
        }
    }
}
