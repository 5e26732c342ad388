//! What a diagram shows of graphs of every shape.

use proptest::{collection::vec, prelude::*};
use serde_json::json;

use super::*;

/// An Execution whose step `at` needs `needs(at)` and is in `phase(at)`.
fn execution(count: usize, needs: impl Fn(usize) -> Vec<usize>, phase: impl Fn(usize) -> &'static str) -> Execution {
    let name = |at: usize| format!("s{at}");
    let spec = |at| json!({"name": name(at), "needs": Vec::from_iter(needs(at).into_iter().map(name)), "sleep": 0});
    let status = |at| json!({"name": name(at), "phase": phase(at)});
    let (steps, stored) = (Vec::from_iter((0..count).map(spec)), Vec::from_iter((0..count).map(status)));
    serde_json::from_value(json!({"metadata": {}, "spec": {"steps": steps}, "status": {"steps": stored}})).unwrap()
}

fn captions(execution: &Execution) -> Vec<String> {
    diagram(execution, true).boxes.iter().map(|it| format!("{}: {}", it.title, it.detail)).collect()
}

#[test]
fn a_long_row_shows_where_it_stands() {
    let phase = |at: usize| ["Succeeded", "Blocked", "Pending"][(at.cmp(&120) as i8 + 1) as usize];
    let expected = ["s0 +119: 120 Succeeded", "s120: Blocked", "s121 +78: 79 Pending"];
    assert_eq!(captions(&execution(200, |at| Vec::from_iter(at.checked_sub(1)), phase)), expected);
    assert_eq!(captions(&execution(200, |at| (0..at).collect(), phase)), expected, "implied needs make no lines");
}

#[test]
fn a_wide_fan_shows_the_branches_that_have_failed() {
    let needs = |at| match at {
        0 => Vec::new(),
        199 => (1..199).collect(),
        _ => vec![0],
    };
    let fan = execution(200, needs, |at| if at == 7 || at == 90 { "Failed" } else { "Succeeded" });
    assert_eq!(
        captions(&fan),
        ["s0: Succeeded", "s1 +195: 196 Succeeded", "s7: Failed", "s90: Failed", "s199: Succeeded"]
    );
    assert_eq!(diagram(&fan, false).boxes.len(), 200);
}

#[test]
fn a_tangle_shows_what_is_next_to_the_step_that_is_stuck() {
    let needs = |at: usize| Vec::from_iter([3, 7].into_iter().filter_map(|back| at.checked_sub(back)));
    let phase = |at: usize| ["Succeeded", "Blocked", "Pending"][(at.cmp(&90) as i8 + 1) as usize];
    let shown = captions(&execution(200, needs, phase));
    assert!(shown.len() < 10 && shown[..2] == ["s0 +89: 90 Succeeded", "s90: Blocked"], "{shown:?}");
}

#[test]
fn a_tangle_that_has_ended_is_shown_layer_by_layer() {
    let needs = |at: usize| {
        Vec::from_iter([0, 3].map(|by| at / 10 * 10 + (at + by) % 10).into_iter().filter_map(|it| it.checked_sub(10)))
    };
    let shown = captions(&execution(200, needs, |_| "Succeeded"));
    assert_eq!((shown.len(), shown[1].as_str()), (20, "s10 +9: 10 Succeeded"));
}

proptest! {
    #![proptest_config(crate::simulate::seeded(48))]

    /// The needs may point forward, and so make cycles.
    #[test]
    fn each_step_is_in_one_box_and_no_boxes_overlap(steps in vec((vec(0..60usize, 0..3), 0..3usize), 1..60), may_fold: bool) {
        let execution = execution(steps.len(), |at| steps[at].0.clone(), |at| ["Succeeded", "Pending", "Failed"][steps[at].1]);
        let drawn = diagram(&execution, may_fold);
        let mut shown = Vec::from_iter(drawn.boxes.iter().flat_map(|it| it.steps.clone()));
        shown.sort_unstable();
        prop_assert_eq!(shown, Vec::from_iter(0..steps.len()));
        for (at, one) in drawn.boxes.iter().enumerate() {
            prop_assert!(one.x >= 0.0 && one.x + drawn.box_width <= drawn.width);
            prop_assert!(one.y >= 0.0 && one.y + drawn.box_height <= drawn.height);
            let is_apart = |other: &DiagramBox| (one.x - other.x).abs() > drawn.box_width || (one.y - other.y).abs() > drawn.box_height;
            prop_assert!(drawn.boxes[..at].iter().all(is_apart));
        }
        // A page draws it again every few seconds, and nothing may jump.
        let corners = |drawn: Diagram| Vec::from_iter(drawn.boxes.iter().map(|it| (it.x, it.y)));
        prop_assert_eq!(corners(diagram(&execution, may_fold)), corners(drawn));
    }
}
