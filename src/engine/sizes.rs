//! The sizes that keep an Execution inside etcd's 1.5 MiB, and how they are measured.
//!
//! The spec and the outputs take at most 896 KiB. The rest is for 200 steps' messages and times, and
//! for the managed fields of 1,000 events.

use std::io;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::InvalidSpec;
use crate::api::{Execution, Step};

pub const KIB: usize = 1024;
pub const SPEC_BYTES: usize = 640 * KIB;
/// The most that a spec and a status may take together for `finally` to run after the spec has grown too large.
pub const OBJECT_BYTES: usize = 1152 * KIB;
pub const EVENTS_BYTES: usize = 512 * KIB;
pub const STEPS: usize = 200;
pub const ITEMS: usize = 1000;
/// How many ancestors an Execution may have, and how many Executions one tree may have at a time.
pub const CHILD_DEPTH: usize = 8;
pub const TREE_EXECUTIONS: usize = 100_000;
pub const OUTPUT_BYTES: usize = 32 * KIB;
pub const ALL_OUTPUTS_BYTES: usize = 256 * KIB;
/// How far outputs that no step is known to need may fill [`ALL_OUTPUTS_BYTES`]. The rest stays free for those that one does.
pub const SPARE_OUTPUTS_BYTES: usize = ALL_OUTPUTS_BYTES - OUTPUT_BYTES;
pub const REQUEST_BYTES: usize = 1024 * KIB;
pub const RESPONSE_BYTES: usize = 4096 * KIB;
pub const RESULT_BYTES: usize = 1024 * KIB;
pub const RESULT_ROWS: usize = 10_000;
/// JSON decoders stop at 128 levels, so a deeper value would make the object that holds it unreadable.
pub const JSON_DEPTH: usize = 64;

/// The bytes that `value` takes once the API server has encoded it.
pub fn stored_bytes(value: &impl Serialize) -> usize {
    let mut count = StoredBytes(0);
    serde_json::to_writer(&mut count, value).map_or(usize::MAX, |()| count.0)
}

/// A writer that only counts, so that measuring a value does not copy it.
struct StoredBytes(usize);

impl io::Write for StoredBytes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Go writes each of these as a six-byte escape.
        self.0 += bytes.len() + 5 * bytes.iter().filter(|byte| b"<>&".contains(byte)).count();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// An upper estimate of the memory that this JSON text takes once it is parsed, found without parsing it.
///
/// Each object that has a field costs one node of a tree, and each further value a slot in a node or a list that may be
/// half empty. For text that is not JSON the estimate is higher than it need be, which does no harm.
pub fn parsed_bytes(json: &[u8]) -> usize {
    let mut bytes = 2 * json.len();
    let mut rest = json;
    let mut digits = 0;
    while let [byte, after @ ..] = rest {
        rest = after;
        digits = if byte.is_ascii_digit() { digits + 1 } else { 0 };
        match byte {
            b'"' => rest = after_string(rest),
            b'{' => bytes += 640,
            b'[' => bytes += 160,
            b',' | b':' => bytes += 80,
            // A large integer is held as an object.
            _ if digits == super::json::LARGE_INTEGER_DIGITS => bytes += 800,
            _ => {}
        }
    }
    bytes
}

/// What follows the JSON string that `rest` begins inside of.
pub(super) fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[at] == b'"' {
            return &rest[at + 1..];
        }
        rest = rest.get(at + 2..).unwrap_or_default();
    }
    &[]
}

/// How many lists and objects deep `value` is.
pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// What counts towards [`SPEC_BYTES`]: the spec, what it has inherited of its source's, the copy of its template, and the
/// room that status needs for the undos.
pub fn spec_bytes(execution: &Execution) -> usize {
    stored_bytes(&execution.spec)
        + execution.resumed_from().map_or(0, stored_bytes)
        + execution.template().map_or(0, stored_bytes)
        + undo_bytes(execution.sections().0)
}

/// The most that `status.undo` takes: an entry for each undo, and one for each item, of which most are only Pending.
pub fn undo_bytes(steps: &[Step]) -> usize {
    let has_items = Step::undos(steps).any(|(step, _)| steps[step].for_each.is_some());
    Step::undos(steps).count() * KIB + if has_items { 192 * KIB } else { 0 }
}

pub fn check_bytes(spec_bytes: usize) -> Result<(), InvalidSpec> {
    if spec_bytes <= SPEC_BYTES {
        return Ok(());
    }
    let problem = format!(
        "it takes {} KiB, and the limit is {} KiB; pass large data by reference, as a URL or a key",
        spec_bytes.div_ceil(KIB),
        SPEC_BYTES / KIB,
    );
    Err(InvalidSpec::new("spec", problem))
}

/// Why a step's output cannot be stored.
#[derive(Clone, Debug, thiserror::Error)]
pub enum OutputError {
    #[error("the output takes {} KiB, and the limit is {} KiB", bytes.div_ceil(KIB), OUTPUT_BYTES / KIB)]
    TooLarge { bytes: usize },
    #[error("the output is nested more than {JSON_DEPTH} levels deep")]
    TooDeep,
    #[error("the output has a key that cannot be stored")]
    ReservedKey,
    #[error("the outputs of all steps together would take more than {} KiB", ALL_OUTPUTS_BYTES / KIB)]
    TooLargeInAll,
}

/// Checks that `output` can be stored where there is `room` for so many more bytes, and returns its size.
pub(super) fn check_output(output: &Value, room: usize) -> Result<usize, OutputError> {
    let bytes = stored_bytes(output);
    if bytes > OUTPUT_BYTES {
        return Err(OutputError::TooLarge { bytes });
    }
    if depth(output) > JSON_DEPTH {
        return Err(OutputError::TooDeep);
    }
    // serde_json gives one key a meaning of its own, and would not read such an output back.
    if Value::deserialize(output).ok().as_ref() != Some(output) {
        return Err(OutputError::ReservedKey);
    }
    if bytes > room {
        return Err(OutputError::TooLargeInAll);
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn characters_that_go_escapes_count_at_their_escaped_length() {
        assert_eq!(stored_bytes(&"a<b>&"), r#""a\u003cb\u003e\u0026""#.len());
    }

    #[test]
    fn an_output_may_reach_each_limit_but_not_pass_it() {
        let text = |bytes: usize| json!("x".repeat(bytes - 2));
        let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!({"a": inner}));
        assert!(check_output(&text(OUTPUT_BYTES), OUTPUT_BYTES).is_ok());
        assert!(check_output(&nested(JSON_DEPTH), usize::MAX).is_ok());
        assert!(matches!(check_output(&text(OUTPUT_BYTES + 1), usize::MAX), Err(OutputError::TooLarge { .. })));
        assert!(matches!(check_output(&nested(JSON_DEPTH + 1), usize::MAX), Err(OutputError::TooDeep)));
        assert!(matches!(check_output(&text(10), 9), Err(OutputError::TooLargeInAll)));
    }

    #[test]
    fn a_spec_is_measured_with_its_template_and_with_room_for_its_undos() {
        for (fields, room) in [("", 0), ("undo: {sleep: 0}", KIB), ("undo: {sleep: 0}, forEach: {items: x}", 193 * KIB)]
        {
            let mut execution = Execution::from_template("run", "t");
            let template = serde_saphyr::from_str(&format!("steps: [{{name: a, sleep: 0, {fields}}}]")).unwrap();
            execution.status.get_or_insert_default().template = template;
            assert_eq!(
                spec_bytes(&execution),
                stored_bytes(&execution.spec) + stored_bytes(&execution.template()) + room
            );
        }
    }
}
