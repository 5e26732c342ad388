//! What stuck work remembers in order to resume by itself when its cause is mended.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Reason, StepStatus, is_unset, marks};

/// The resourceVersion of each of some Secrets, by name. It is empty for one that could not be read.
pub(crate) type SecretVersions = BTreeMap<String, String>;

/// This bounds the size of status, and the reads that one object can cause.
const MAX_SECRETS: usize = 64;
const LONGEST_PAUSE: Duration = Duration::from_secs(6 * 3600);

/// Which Secrets the blocked work has failed with, and how often it has resumed by itself in vain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Healing {
    /// The resourceVersion of each Secret that it has tried, or "" if there was none. Any other version resumes it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, String>,
    /// How many times in a row it has resumed by itself. Each time doubles the pause before the next.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub tries: u32,
    /// When it last did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tried_at: Option<Timestamp>,
}

impl Healing {
    /// Notes that the work is being tried again, because Secrets have changed to these versions or a quota has room.
    pub(crate) fn begin_try(&mut self, changed: SecretVersions, now: Timestamp) {
        self.secrets.extend(changed);
        self.tries = self.tries.saturating_add(1);
        self.tried_at = Some(now);
    }

    /// Notes that a try has failed with these versions.
    pub(crate) fn failed_with(&mut self, read: SecretVersions) {
        for (name, version) in read {
            let has_room = self.secrets.len() < MAX_SECRETS;
            match self.secrets.get_mut(&name) {
                // Two steps have tried different versions, so one of them has yet to try whichever is the current one.
                Some(tried) if *tried != version => tried.clear(),
                None if has_room => _ = self.secrets.insert(name, version),
                _ => {}
            }
        }
    }

    /// Until when it does not resume by itself again. The pause keeps a Secret or a quota that changes all the time from
    /// undoing the give-up budget.
    pub(crate) fn paused_until(&self, first_pause: Duration) -> Option<Timestamp> {
        let pause = first_pause.saturating_mul(2_u32.saturating_pow(self.tries.saturating_sub(1)));
        self.tried_at?.checked_add(pause.min(LONGEST_PAUSE)).ok()
    }
}

/// What may mend a step.
impl StepStatus {
    /// Whether it lacks a Secret, or its endpoint has refused its credentials.
    pub(crate) fn needs_other_secret(&self) -> bool {
        self.reason == Some(Reason::SecretMissing) || matches!(self.last_status, Some(401 | 403))
    }

    /// The quota that has refused its Job. The API server names it only in its message.
    pub(crate) fn refusing_quota(&self) -> Option<&str> {
        let (_, rest) = self.message.split_once(" quota: ").filter(|_| self.reason == Some(Reason::Forbidden))?;
        rest.split(',').next().filter(|name| marks::is_name(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn versions(pairs: &[(&str, &str)]) -> SecretVersions {
        pairs.iter().map(|(name, version)| (name.to_string(), version.to_string())).collect()
    }

    #[test]
    fn a_step_that_has_tried_the_new_version_does_not_hide_it_from_one_that_has_not() {
        let mut healing = Healing { secrets: versions(&[("api", "1")]), ..Healing::default() };
        let new = versions(&[("api", "2")]);
        healing.failed_with(new.clone());
        assert_eq!(healing.secrets, versions(&[("api", "")]));

        healing.begin_try(new.clone(), Timestamp::UNIX_EPOCH);
        healing.failed_with(new.clone());
        assert_eq!(healing.secrets, new);
    }

    #[test]
    fn a_quota_is_known_by_the_api_servers_words() {
        let quota = |message: &str| {
            let step =
                StepStatus { reason: Some(Reason::Forbidden), message: message.into(), ..StepStatus::pending("a") };
            step.refusing_quota().map(str::to_owned)
        };
        assert_eq!(quota("jobs.batch \"j\" is forbidden: exceeded quota: few, requested: x=1").unwrap(), "few");
        assert_eq!(quota("is forbidden: status unknown for quota: new, resources: count/jobs.batch").unwrap(), "new");
        assert_eq!(quota("admission webhook \"w\" denied the request: over quota: ../ask an admin"), None);
    }

    #[test]
    fn each_try_doubles_the_pause_up_to_six_hours() {
        let mut healing = Healing::default();
        assert_eq!(healing.paused_until(Duration::from_secs(10)), None);
        let pauses = Vec::from_iter((0..100).map(|_| {
            healing.begin_try(SecretVersions::new(), Timestamp::UNIX_EPOCH);
            healing.paused_until(Duration::from_secs(10)).unwrap().as_second()
        }));
        assert_eq!((&pauses[..3], pauses[99]), (&[10, 20, 40][..], 21_600));
    }
}
