//! Formats the small pieces that every view needs: text from the cluster, lengths of time, and phases in colour.

use console::{StyledObject, style};
use jiff::Timestamp;

use crate::api::text;

/// Makes text from the cluster safe to show: one line of bounded length, which cannot carry an escape sequence.
pub fn clean(text: &str) -> String {
    text::excerpt(text, 2048)
}

/// The time between two moments, in at most its two largest units.
pub fn elapsed(from: Timestamp, to: Timestamp) -> String {
    let millis = to.duration_since(from).as_millis().max(0);
    let seconds = millis / 1000;
    let minutes = seconds / 60;
    let hours = minutes / 60;
    match seconds {
        0 => format!("{millis}ms"),
        1..120 => format!("{seconds}s"),
        120..7200 => format!("{minutes}m"),
        7200..172_800 => format!("{hours}h{}m", minutes % 60),
        _ => format!("{}d{}h", hours / 24, hours % 24),
    }
}

/// Gives `text` the colour that stands for `phase`.
pub fn paint<T>(phase: &str, text: T) -> StyledObject<T> {
    match phase {
        "Succeeded" | "Synced" | "Ready" => style(text).green(),
        "Failed" | "Tombstoned" => style(text).red(),
        "Blocked" | "Owed" | "NotReady" => style(text).yellow(),
        "Running" | "Waiting" | "Reconciling" => style(text).cyan(),
        _ => style(text).dim(),
    }
}

/// The name of a phase in its own colour.
pub fn painted(phase: &str) -> StyledObject<&str> {
    paint(phase, phase)
}
