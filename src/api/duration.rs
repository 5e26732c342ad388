//! Durations as users write them: Go's form plus days.

use std::{borrow::Cow, fmt, str::FromStr};

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const UNITS: [(&str, u64); 8] = [
    ("d", 86_400_000_000_000),
    ("h", 3_600_000_000_000),
    ("m", 60_000_000_000),
    ("s", 1_000_000_000),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("µs", 1_000),
    ("ns", 1),
];
const TERM: &str = r"[0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h|d)";
const NON_ZERO_TERM: &str = r"(0*[1-9][0-9]*(\.[0-9]+)?|0+\.0*[1-9][0-9]*)(ns|us|µs|ms|s|m|h|d)";

/// A length of time such as `500ms`, `1h30m`, `2d` or `0`. Arithmetic on it saturates, at about 584 years.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Duration {
    nanos: u64,
}

/// Text that is not a [`Duration`].
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a duration: write it like 500ms, 1h30m, 2d or 0")]
pub struct InvalidDuration(String);

impl Duration {
    pub(crate) const fn from_millis(millis: u64) -> Self {
        Self { nanos: millis.saturating_mul(1_000_000) }
    }

    pub(crate) const fn from_secs(secs: u64) -> Self {
        Self::from_millis(secs.saturating_mul(1_000))
    }

    pub(crate) fn is_zero(self) -> bool {
        self.nanos == 0
    }

    /// `self × 2^times`.
    pub(crate) fn doubled(self, times: u32) -> Self {
        Self { nanos: self.nanos.saturating_mul(2u64.saturating_pow(times)) }
    }

    /// The moment this long after `start`.
    pub(crate) fn after(self, start: Timestamp) -> Timestamp {
        start.checked_add(std::time::Duration::from(self)).unwrap_or(Timestamp::MAX)
    }

    /// The schema of a field in which zero makes no sense.
    pub(super) fn positive_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "maxLength": 64, "pattern": format!("^({TERM})*{NON_ZERO_TERM}({TERM})*$")})
    }

    /// The schema of a field that may also hold an expression.
    pub(super) fn template_schema(generator: &mut SchemaGenerator) -> Schema {
        or_template(Self::json_schema(generator))
    }

    pub(super) fn positive_template_schema(generator: &mut SchemaGenerator) -> Schema {
        or_template(Self::positive_schema(generator))
    }
}

fn or_template(mut schema: Schema) -> Schema {
    let pattern = schema.get("pattern").and_then(|pattern| pattern.as_str()).unwrap_or_default();
    schema.insert("pattern".to_owned(), format!(r"{pattern}|\$\{{\{{").into());
    schema.insert("maxLength".to_owned(), 4096.into());
    schema
}

impl From<Duration> for std::time::Duration {
    fn from(duration: Duration) -> Self {
        Self::from_nanos(duration.nanos)
    }
}

impl From<std::time::Duration> for Duration {
    fn from(duration: std::time::Duration) -> Self {
        Self { nanos: duration.as_nanos().try_into().unwrap_or(u64::MAX) }
    }
}

impl FromStr for Duration {
    type Err = InvalidDuration;

    fn from_str(text: &str) -> Result<Self, InvalidDuration> {
        if text == "0" {
            return Ok(Self::default());
        }
        let mut rest = text;
        let mut nanos = 0u64;
        loop {
            let (term, after) = first_term(rest).ok_or_else(|| InvalidDuration(text.to_owned()))?;
            rest = after;
            nanos = nanos.saturating_add(term);
            if rest.is_empty() {
                return Ok(Self { nanos });
            }
        }
    }
}

/// The nanoseconds of the leading number and unit, and the text after them. Rounds up, so that
/// what the schema takes for positive is positive.
fn first_term(text: &str) -> Option<(u64, &str)> {
    let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let (unit, rest) = rest.split_at(rest.find(|c: char| c.is_ascii_digit()).unwrap_or(rest.len()));
    let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
    if whole.is_empty() || fraction.is_empty() || fraction.contains('.') {
        return None;
    }
    let part = fraction.bytes().rev().fold(0, |carry, digit| (u64::from(digit - b'0') * scale + carry).div_ceil(10));
    Some((whole.parse().unwrap_or(u64::MAX).saturating_mul(*scale).saturating_add(part), rest))
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_zero() {
            return f.write_str("0");
        }
        let mut rest = self.nanos;
        for (unit, scale) in UNITS {
            if rest >= scale {
                write!(f, "{}{unit}", rest / scale)?;
                rest %= scale;
            }
        }
        Ok(())
    }
}

impl Serialize for Duration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text.parse(),
            // YAML reads a bare 0 as a number.
            other => other.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "maximum": 0,
            "maxLength": 64,
            "pattern": format!("^(0|({TERM})+)$"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nanos(text: &str) -> u64 {
        text.parse::<Duration>().unwrap().nanos
    }

    #[test]
    fn reads_gos_form_and_days() {
        assert_eq!(nanos("0"), 0);
        assert_eq!(nanos("500ms"), 500_000_000);
        assert_eq!(nanos("1h30m"), nanos("90m"));
        assert_eq!(nanos("1.5d"), nanos("36h"));
        assert_eq!(nanos("0.1s"), nanos("100ms"));
        assert_eq!(nanos("3µs"), nanos("3us"));
    }

    #[test]
    fn refuses_everything_else() {
        for text in ["", "5", "s", "-1s", "1 s", "1w", "1.s", ".5s", "1.2.3s", "1h30", "5 minutes", "1S"] {
            assert!(text.parse::<Duration>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn saturates_at_both_ends() {
        assert_eq!(nanos("99999999999999999999999d1h"), u64::MAX);
        assert_eq!(nanos("0.0001ns"), 1);
    }

    #[test]
    fn prints_what_it_reads() {
        for text in ["0", "2d3h", "1m30s", "1s500ms", "7ns"] {
            assert_eq!(text.parse::<Duration>().unwrap().to_string(), text);
        }
    }
}
