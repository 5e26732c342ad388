//! What reaches a terminal, which util-linux's `script` provides.

use super::*;

async fn on_terminal(shell: &Shell, line: &str) -> String {
    let ran = shell.quietly(&format!("TERM=xterm script -qec 'stty rows 24 cols 80; {line}' /dev/null")).await;
    assert_eq!(ran.code, 0, "{}{}", ran.stdout, ran.stderr);
    ran.stdout
}

#[tokio::test]
async fn colour_and_redrawing_are_for_a_terminal_only() {
    let (world, shell) = begin().await;
    let _operator = world.operator(&[]).await;
    let (green, line_cleared) = ("\x1b[32m", "\x1b[2K");
    let live = on_terminal(&shell, "redrive run examples/hello.yaml --watch").await;
    assert!(live.contains(green) && live.contains(line_cleared), "{live:?}");
    assert!(!on_terminal(&shell, "NO_COLOR=1 redrive why hello").await.contains('\x1b'));
    assert!(!on_terminal(&shell, "redrive why hello | cat").await.contains('\x1b'));
    world.create_many("run", 5, WAITING).await;
    assert!(on_terminal(&shell, "redrive suspend --all").await.contains("/5, "));
}

#[tokio::test]
async fn text_from_events_and_responses_carries_no_escape() {
    let (world, shell) = begin().await;
    let _operator = world.operator(&[]).await;
    let hostile = "\x1b]0;title\x07\u{9b}31m\r$(touch ran)'";
    let endpoint = Endpoint::start(move |_| async move {
        axum::response::IntoResponse::into_response((http::StatusCode::BAD_REQUEST, hostile))
    })
    .await;
    world.create("call", &format!("steps: [{{name: a, http: {{url: '{}'}}}}]", endpoint.url)).await;
    let steps = json!([{"name": "a", "event": {"type": "t"}}]);
    world
        .try_create("gap", json!({"steps": steps, "events": [{"id": "e2", "type": "t", "prev": hostile}]}))
        .await
        .unwrap();
    world.reaches("call", Phase::Failed).await;
    world.reaches("gap", Phase::Blocked).await;
    for command in ["why call", "why gap", "why gap -o json", "why call -o json", "stuck", "stuck -o json"] {
        let text = shell.quietly(&format!("redrive {command}")).await.stdout;
        assert!(text.contains("title") && !text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    }
    // An id that cannot be shown cannot be pasted either, and a look-alike would close no gap.
    let answer = shell.json("redrive why gap").await;
    assert_eq!(
        shell
            .quietly(&format!(
                "bash -c {}",
                shlex::try_quote(answer["advice"][0]["command"].as_str().unwrap()).unwrap()
            ))
            .await
            .code,
        0
    );
    world.reaches("gap", Phase::Succeeded).await;
    assert!(!shell.folder.join("ran").exists());
}
