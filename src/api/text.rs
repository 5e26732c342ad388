//! Makes text from outside fit to be stored in a status and shown in a terminal.

/// An Execution's 200 steps each hold one message, so together they stay near 100 KiB.
const MAX_MESSAGE_BYTES: usize = 512;

/// One bounded line with no control characters.
pub fn message(text: &str) -> String {
    excerpt(text, MAX_MESSAGE_BYTES)
}

/// The start of `text` as one line of at most `max_bytes` and an ellipsis.
pub fn excerpt(text: &str, max_bytes: usize) -> String {
    let kept = &text[..text.floor_char_boundary(max_bytes)];
    let turns_text_round = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let line = kept.replace(|c: char| c.is_control() || turns_text_round(c), " ");
    if kept.len() < text.len() { line + "…" } else { line }
}

/// The known word that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    // Measuring takes the product of the lengths, and no slip is this long.
    let word = Some(word).filter(|word| word.len() <= 64)?.to_lowercase();
    let distances = known.map(|known| (strsim::damerau_levenshtein(&word, &known.to_lowercase()), known));
    distances.min().filter(|(distance, _)| *distance <= (word.len() / 3).clamp(1, 2)).map(|(_, known)| known)
}

/// A question to end a message with, or nothing.
pub fn did_you_mean<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> String {
    nearest(word, known).map(|meant| format!("; did you mean {meant:?}?")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_escapes_and_line_breaks_become_spaces() {
        assert_eq!(message("a\x1b[2Jb\r\nc\u{202e}d"), "a [2Jb  c d");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(excerpt("ééé", 3), "é…");
    }
}
