//! What can be asked of the history, and its answers. The route, the command line and the console share these types.
//!
//! [`RunQuery::matches`] is the rule for live runs. `search.rs` has the same rule in SQL, and a test holds the two together.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use kube::{
    ResourceExt,
    core::{Expression, SelectorExt},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};

use super::labels;
use crate::{
    api::{Duration, Execution, Phase, text},
    engine::{json, sizes},
};

pub const MAX_PAGE: usize = 500;
const DEFAULT_PAGE: usize = 50;
/// A page with whole objects is this short, since one may take a megabyte.
const MAX_OBJECTS: usize = 10;
/// A list shows only the params whose JSON is no longer than this, and only such values can be searched for.
pub const MAX_LISTED_PARAM_BYTES: usize = 256;
const MAX_TERMS: usize = 32;

/// One run in a list.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunEntry {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub template: Option<String>,
    pub phase: String,
    pub reason: Option<String>,
    pub step: Option<String>,
    pub message: String,
    pub done: String,
    pub labels: BTreeMap<String, String>,
    /// Only the short ones.
    pub params: Map<String, Value>,
    pub created_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    pub retried_as: Option<String>,
    /// The whole Execution, if that was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<Box<RawValue>>,
}

/// One page of runs, the newest first.
#[derive(Default, Serialize, Deserialize)]
pub struct RunPage {
    pub items: Vec<RunEntry>,
    /// Present if there are more. It is the `continue` of the next request.
    #[serde(rename = "continue", default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

/// A place in the order of runs. It means the same to every source of runs, so their pages can be merged.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunCursor {
    pub created_at: Timestamp,
    pub name: String,
    pub uid: String,
}

/// Which runs are wanted. All that is set must hold.
#[derive(Clone, Debug, Default)]
pub struct RunQuery {
    pub name: Option<String>,
    pub uid: Option<String>,
    /// Each must begin a word of the name.
    pub words: Vec<String>,
    pub template: Option<String>,
    pub phase: Option<&'static str>,
    pub reason: Option<String>,
    /// Leaves out the runs that ended before this.
    pub since: Option<Timestamp>,
    pub labels: Vec<Expression>,
    /// Each a name, and a value as it was typed.
    pub params: Vec<(String, String)>,
    /// Only runs that come after this one.
    pub after: Option<RunCursor>,
    pub limit: Option<usize>,
    pub with_objects: bool,
}

/// Which counts of outcomes are wanted: for each template, or else for each hour.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct OutcomeQuery {
    pub since: Timestamp,
    pub template: Option<String>,
    pub by_template: bool,
}

/// How many runs ended in one phase, within one hour or of one template.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutcomeCount {
    pub hour: Option<Timestamp>,
    pub namespace: Option<String>,
    pub template: Option<String>,
    pub phase: String,
    pub count: u64,
}

/// A term of a query that cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{term}: {problem}")]
pub struct InvalidQuery {
    pub term: String,
    pub problem: String,
}

impl RunEntry {
    pub fn of(execution: &Execution) -> Self {
        let status = execution.status.as_ref();
        let mut params = execution.params();
        params.retain(|_, value| sizes::stored_bytes(value) <= MAX_LISTED_PARAM_BYTES);
        Self {
            namespace: execution.namespace().unwrap_or_default(),
            name: execution.name_any(),
            uid: execution.uid().unwrap_or_default(),
            template: execution.template_name().map(str::to_owned),
            phase: status.and_then(|status| status.phase).map_or("New", Phase::as_str).to_owned(),
            reason: status.and_then(|status| status.reason).map(|reason| reason.as_str().to_owned()),
            step: status.and_then(|status| status.step.clone()),
            message: status.map(|status| status.standing.message.clone()).unwrap_or_default(),
            done: status.map(|status| status.done.clone()).unwrap_or_default(),
            labels: execution.labels().clone(),
            params,
            created_at: execution.creation_timestamp().map(|at| at.0).unwrap_or_default(),
            finished_at: status.and_then(|status| status.finished_at),
            retried_as: execution.successor().map(str::to_owned),
            object: None,
        }
    }

    /// Lists are in the falling order of this.
    pub fn position(&self) -> (Timestamp, &str, &str) {
        (self.created_at, &self.name, &self.uid)
    }

    pub fn cursor(&self) -> RunCursor {
        RunCursor { created_at: self.created_at, name: self.name.clone(), uid: self.uid.clone() }
    }
}

impl RunPage {
    /// The first page of the union of several sources' pages. Of a run that two have, the earlier page's entry is kept.
    pub fn merged(pages: impl IntoIterator<Item = Self>, size: usize) -> Self {
        let (mut items, mut has_more) = (Vec::new(), false);
        for page in pages {
            has_more |= page.next.is_some();
            items.extend(page.items);
        }
        items.sort_by(|a, b| b.position().cmp(&a.position()));
        items.dedup_by(|later, earlier| later.uid == earlier.uid);
        has_more |= items.len() > size;
        items.truncate(size);
        Self { next: items.last().filter(|_| has_more).map(|last| last.cursor().to_string()), items }
    }
}

impl fmt::Display for RunCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}_{}", self.created_at.as_second(), self.name, self.uid)
    }
}

impl RunCursor {
    fn parse(text: &str) -> Option<Self> {
        let [second, name, uid] = <[&str; 3]>::try_from(Vec::from_iter(text.split('_'))).ok()?;
        let created_at = Timestamp::from_second(second.parse::<u32>().ok()?.into()).ok()?;
        Some(Self { created_at, name: name.to_owned(), uid: uid.to_owned() })
    }
}

impl RunQuery {
    /// Has `search` find the object of the run with this name and UID, or without a UID, of the one that ended last.
    pub async fn find_object<E, Page: Future<Output = Result<RunPage, E>>>(
        name: &str,
        uid: Option<&str>,
        search: impl Fn(Self) -> Page,
    ) -> Result<Option<Box<RawValue>>, E> {
        let by_name = Self { name: Some(name.to_owned()), ..Self::default() };
        let uid = match uid {
            Some(uid) => Some(uid.to_owned()),
            // The order of the page would not do, since two runs of one name may have been created in the same second.
            None => {
                search(by_name.clone()).await?.items.into_iter().max_by_key(|run| run.finished_at).map(|run| run.uid)
            }
        };
        if uid.is_none() {
            return Ok(None);
        }
        let found = search(Self { uid, with_objects: true, ..by_name }).await?.items.pop();
        Ok(found.and_then(|run| run.object))
    }

    /// Reads the terms of a query string. An empty one is left out, as a form sends it for a blank field.
    pub fn parse<'a>(
        terms: impl IntoIterator<Item = (&'a str, &'a str)>,
        now: Timestamp,
    ) -> Result<Self, InvalidQuery> {
        let mut query = Self::default();
        for (term, value) in terms.into_iter().filter(|(_, value)| !value.trim().is_empty()) {
            query
                .set(term, value.trim(), now)
                .map_err(|problem| InvalidQuery { term: text::message(term), problem })?;
        }
        Ok(query)
    }

    fn set(&mut self, term: &str, value: &str, now: Timestamp) -> Result<(), String> {
        if value.contains('\0') {
            return Err("it must not hold a NUL character".to_owned());
        }
        match term {
            "name" => self.name = Some(value.to_owned()),
            "uid" => self.uid = Some(value.to_owned()),
            "search" => self.words.extend(search_words(value)?),
            "template" => self.template = Some(value.to_owned()),
            "phase" => {
                let phase = Phase::WORDS.iter().find(|phase| phase.eq_ignore_ascii_case(value));
                self.phase = Some(phase.ok_or_else(|| format!("write one of {}", Phase::WORDS.join(", ")))?);
            }
            "reason" => self.reason = Some(value.to_owned()),
            "since" => self.since = Some(parse_since(value, now)?),
            "labelSelector" => {
                self.labels.extend(labels::parse(value).ok_or("write labels like team=shop,tier!=test")?)
            }
            "param" => {
                let (name, value) =
                    value.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write NAME=VALUE")?;
                if sizes::stored_bytes(&value) > MAX_LISTED_PARAM_BYTES {
                    return Err(format!(
                        "only values whose JSON has up to {MAX_LISTED_PARAM_BYTES} bytes can be searched for"
                    ));
                }
                self.params.push((name.trim().to_owned(), value.trim().to_owned()));
            }
            "continue" => self.after = Some(RunCursor::parse(value).ok_or("it is not from an earlier page")?),
            "limit" => {
                let limit = value.parse().ok().filter(|limit| (1..=MAX_PAGE).contains(limit));
                self.limit = Some(limit.ok_or_else(|| format!("write a number from 1 to {MAX_PAGE}"))?);
            }
            "objects" => self.with_objects = value.parse().map_err(|_| "write true or false")?,
            _ => return Err("there is no such filter".to_owned()),
        }
        let terms = self.words.len() + self.labels.len() + self.params.len();
        if terms > MAX_TERMS {
            Err(format!("a search may have up to {MAX_TERMS} words, labels and params"))
        } else {
            Ok(())
        }
    }

    /// The query string that [`Self::parse`] reads as this query.
    pub fn encode(&self) -> String {
        let single = [
            ("name", self.name.clone()),
            ("uid", self.uid.clone()),
            ("template", self.template.clone()),
            ("phase", self.phase.map(str::to_owned)),
            ("reason", self.reason.clone()),
            ("since", self.since.map(|since| since.to_string())),
            ("continue", self.after.as_ref().map(ToString::to_string)),
            ("limit", self.limit.map(|limit| limit.to_string())),
            ("objects", self.with_objects.then(|| "true".to_owned())),
        ];
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(single.into_iter().filter_map(|(term, value)| Some((term, value?))))
            .extend_pairs(self.words.iter().map(|word| ("search", word)))
            .extend_pairs(self.labels.iter().map(|label| ("labelSelector", label.to_string())))
            .extend_pairs(self.params.iter().map(|(name, value)| ("param", format!("{name}={value}"))))
            .finish()
    }

    pub fn page_size(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_PAGE).min(if self.with_objects { MAX_OBJECTS } else { MAX_PAGE })
    }

    /// Whether a run that has ended can match. No other is in the history.
    pub fn may_have_ended(&self) -> bool {
        self.phase.is_none_or(|phase| matches!(phase, "Succeeded" | "Failed" | "Cancelled"))
    }

    /// Returns the test for one run.
    pub fn matches(&self) -> impl Fn(&RunEntry) -> bool {
        let params = Vec::from_iter(self.params.iter().map(|(name, text)| (name, meanings(text))));
        move |run| {
            let is = |wanted: &Option<String>, own: Option<&String>| wanted.is_none() || wanted.as_ref() == own;
            self.after.as_ref().is_none_or(|after| run.position() < (after.created_at, &after.name, &after.uid))
                && is(&self.name, Some(&run.name))
                && is(&self.uid, Some(&run.uid))
                && is(&self.template, run.template.as_ref())
                && is(&self.reason, run.reason.as_ref())
                && self.phase.is_none_or(|phase| run.phase == phase)
                && self.since.zip(run.finished_at).is_none_or(|(since, end)| end >= since)
                && self.words.iter().all(|word| run.name.split(['-', '.']).any(|own| own.starts_with(word)))
                && self.labels.iter().all(|label| label.matches(&run.labels))
                && params.iter().all(|(name, values)| run.params.get(*name).is_some_and(|own| values.contains(own)))
        }
    }
}

/// What a typed value may stand for. Someone who looks for order 17 does not care whether that is a number or a string.
pub fn meanings(text: &str) -> Vec<Value> {
    let is_single = |value: &Value| !(value.is_array() || value.is_object()) || json::as_large_integer(value).is_some();
    [text.into()].into_iter().chain(json::parse(text.as_bytes()).ok().filter(is_single)).collect()
}

fn search_words(text: &str) -> Result<Vec<String>, String> {
    let text = text.to_lowercase();
    let words = Vec::from_iter(text.split(['-', '.', ' ']).filter(|word| !word.is_empty()).map(str::to_owned));
    let is_word = |word: &String| word.len() <= 253 && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if !words.is_empty() && words.iter().all(is_word) {
        return Ok(words);
    }
    Err("a name has only letters, digits, hyphens and dots; to find a param, write NAME=VALUE".to_owned())
}

/// Reads every `--since`: a time, a date in UTC, or a duration before `now`. Nothing has run before 1970, and PostgreSQL
/// refuses some earlier years.
pub fn parse_since(text: &str, now: Timestamp) -> Result<Timestamp, &'static str> {
    let ago = || Some(now.checked_sub(std::time::Duration::from(text.parse::<Duration>().ok()?)).unwrap_or_default());
    let day = || format!("{text}T00:00:00Z").parse().ok();
    let moment = text.parse().ok().or_else(day).or_else(ago);
    let moment = moment.ok_or("write a time such as 2026-03-01T00:00:00Z, or a duration such as 7d")?;
    Ok(moment.max(Timestamp::UNIX_EPOCH))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(encoded: &str) -> Result<RunQuery, InvalidQuery> {
        let terms = Vec::from_iter(form_urlencoded::parse(encoded.as_bytes()));
        RunQuery::parse(terms.iter().map(|(term, value)| (&**term, &**value)), "2026-01-08T00:00:00Z".parse().unwrap())
    }

    #[test]
    fn a_query_survives_its_query_string() {
        let query =
            parse("search=Order-17&phase=failed&since=7d&labelSelector=a=b,!c&param=x=1=2&template=&continue=5_a_u");
        let encoded = query.unwrap().encode();
        assert_eq!(
            encoded,
            "phase=Failed&since=2026-01-01T00%3A00%3A00Z&continue=5_a_u&search=order&search=17\
             &labelSelector=a+in+%28b%29&labelSelector=%21c&param=x%3D1%3D2"
        );
        assert_eq!(parse(&encoded).unwrap().encode(), encoded);
    }

    #[test]
    fn a_slip_is_named_and_does_not_widen_the_search() {
        for term in
            ["tempalte=x", "phase=Fialed", "since=week", "param=17", "limit=0", "search=a'b", "search=-", "name=%00"]
        {
            assert!(term.starts_with(&parse(term).unwrap_err().term), "{term}");
        }
    }
}
