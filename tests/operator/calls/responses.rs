//! What is made of a response: compressed, in another charset, text that looks like a number, or large.

use std::{convert::Infallible, io::Write};

use axum::{
    body::{Body, Bytes},
    response::{IntoResponse, Response},
};
use flate2::{
    Compression,
    write::{GzEncoder, ZlibEncoder},
};
use futures::{StreamExt, stream};

use super::*;

const MIB: usize = 1 << 20;

fn compressed(coding: &str, plain: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    match coding {
        "br" => brotli::CompressorWriter::new(&mut packed, 4096, 1, 24).write_all(plain),
        "deflate" => ZlibEncoder::new(&mut packed, Compression::fast()).write_all(plain),
        _ => GzEncoder::new(&mut packed, Compression::fast()).write_all(plain),
    }
    .unwrap();
    packed
}

fn encoded(coding: &str, body: impl IntoResponse) -> Response {
    ([("content-encoding", coding)], body).into_response()
}

#[tokio::test]
async fn a_compressed_response_is_decoded_though_it_was_not_asked_for() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |request| match &request.path[1..] {
        word @ ("identity" | "utf-8") => encoded(word, r#"{"id": 7}"#),
        coding => encoded(coding, compressed(coding, br#"{"id": 7}"#)),
    })
    .await;
    let _operator = world.operator(&[]).await;
    for path in ["gzip", "GZIP", "x-gzip", "deflate", "br", "identity,gzip", "identity", "utf-8"] {
        let step = call(&world, json!({"url": format!("{}/{path}", endpoint.url), "output": "response.body.id"})).await;
        assert_eq!(step.output, Some(json!(7)), "{path}: {}", step.message);
    }
    let head = call(&world, json!({"method": "HEAD", "url": format!("{}/gzip", endpoint.url)})).await;
    assert_eq!(head.phase, StepPhase::Succeeded, "{}", head.message);
    assert!(endpoint.all().iter().all(|request| request.header("accept-encoding").is_none()));
}

#[tokio::test]
async fn a_body_that_cannot_be_decompressed_fails_only_its_readers_and_is_never_taken_for_a_shorter_one() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |request| {
        let (coding, damage) = request.path[1..].split_once('/').unwrap();
        let whole = compressed(coding, b"a list of things");
        match damage {
            "cut" => encoded(coding, whole[..whole.len() - 3].to_vec()),
            "longer" => encoded(coding, [&whole[..], b"and more"].concat()),
            "twice" => encoded(coding, whole.repeat(2)),
            _ => encoded(coding, "this was never compressed"),
        }
    })
    .await;
    let _operator = world.operator(&[]).await;
    for coding in ["gzip", "deflate", "br", "zstd", "gzip,br"] {
        let url = |damage| format!("{}/{coding}/{damage}", endpoint.url);
        for damage in ["cut", "longer", "twice", "plain"] {
            let step = call(&world, json!({"url": url(damage), "output": "response.body"})).await;
            assert_failed(&step, Reason::ExpressionFailed, "cannot be decoded by its Content-Encoding");
        }
        let unread = call(&world, json!({"url": url("plain")})).await;
        assert_eq!((unread.phase, unread.output.unwrap().get("body")), (StepPhase::Succeeded, None));
    }
}

/// A gzip stream of zeros that has no end.
fn endless_gzip() -> Body {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    // After a flush the stream is at the start of a block, so the second block can follow itself.
    let [first, again] = [(); 2].map(|()| {
        encoder.write_all(&vec![0; MIB]).and_then(|()| encoder.flush()).unwrap();
        Bytes::from(std::mem::take(encoder.get_mut()))
    });
    Body::from_stream(stream::iter([first]).chain(stream::repeat(again)).map(Ok::<_, Infallible>))
}

#[tokio::test]
async fn the_size_limit_applies_to_what_a_response_expands_to_and_holds_inside_the_memory_budget() {
    let world = World::new().await;
    let brotli = Bytes::from(compressed("br", &vec![0; 20 * MIB]));
    let endpoint = Endpoint::start(move |request| {
        std::future::ready(match request.path.as_str() {
            "/br" => encoded("br", brotli.clone()),
            "/endless" => encoded("gzip", endless_gzip()),
            bytes => encoded("gzip", compressed("gzip", &vec![b'x'; bytes[1..].parse().unwrap()])),
        })
    })
    .await;
    let operator = world.operator(&["--memory-budget", "64Mi"]).await;
    let idle = operator.peak_mib();
    let fetch = |path: String| json!({"url": format!("{}/{path}", endpoint.url), "output": "size(response.body)"});
    // Expanded all at once, the brotli ones alone would hold 400 MiB.
    let paths = ["br"; 20].into_iter().chain(["endless"; 4]);
    for step in join_all(paths.map(|path| call(&world, fetch(path.to_owned())))).await {
        assert_failed(&step, Reason::ResponseTooLarge, "larger than 4 MiB");
    }
    assert!(operator.peak_mib() - idle < 96.0, "{idle} and then {}", operator.peak_mib());
    assert_eq!(call(&world, fetch((4 * MIB).to_string())).await.output, Some(json!(4 * MIB)));
    assert_eq!(call(&world, fetch((4 * MIB + 1).to_string())).await.reason, Some(Reason::ResponseTooLarge));
}

#[tokio::test]
async fn a_body_is_read_in_its_charset_and_one_that_is_not_text_fails_only_its_readers() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |request| {
        let (content_type, body): (_, &[u8]) = match request.path.as_str() {
            "/latin" => ("application/json; charset=ISO-8859-15", b"{\"price\": \"5 \xa4\"}"),
            "/bom" => ("application/json", "\u{feff}{\"price\": \"5 €\"}".as_bytes()),
            _ => ("image/png", b"\x89PNG\r\n"),
        };
        ([("content-type", content_type)], body).into_response()
    })
    .await;
    let _operator = world.operator(&[]).await;
    let url = |path| format!("{}/{path}", endpoint.url);
    for path in ["latin", "bom"] {
        let step = call(&world, json!({"url": url(path), "output": "response.body.price"})).await;
        assert_eq!(step.output, Some(json!("5 €")), "{path}: {}", step.message);
    }
    assert_eq!(call(&world, json!({"url": url("png")})).await.phase, StepPhase::Succeeded);
    for (field, reads) in
        [("output", "response.body"), ("output", "response.text"), ("successIf", "response.body != ''")]
    {
        let step = call(&world, json!({"url": url("png"), field: reads})).await;
        assert_failed(&step, Reason::ExpressionFailed, "the body is not UTF-8 text");
    }
}

#[tokio::test]
async fn text_that_looks_like_a_number_keeps_its_characters() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |request| request.body.into_response()).await;
    let _operator = world.operator(&[]).await;
    for (text, body) in [
        ("1234567e12", json!("1234567e12")),
        ("1.10", json!("1.10")),
        ("007", json!("007")),
        ("42", json!(42)),
        ("{\"a\": 1.10}\n", json!({"a": 1.1})),
    ] {
        let selected = json!({"url": endpoint.url, "body": text, "output": "[response.body, response.text]"});
        assert_eq!(call(&world, selected).await.output, Some(json!([body, text])));
        assert_eq!(call(&world, json!({"url": endpoint.url, "body": text})).await.output.unwrap()["body"], body);
    }
}

#[tokio::test]
async fn a_large_integer_keeps_its_digits_from_a_response_to_the_next_request() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |request| request.body.into_response()).await;
    let _operator = world.operator(&[]).await;
    for digits in ["18446744073709551615", "9223372036854775808", "-123456789012345678901234567890"] {
        let (id, body) = ("${{ steps.a.output.body.id }}", format!(r#"{{"id":{digits}}}"#));
        let on = json!({"url": format!("{}/{id}", endpoint.url), "query": {"id": id}, "body": {"id": id}});
        // The sleep makes the number pass through the API server.
        let steps = json!([
            {"name": "a", "http": {"url": endpoint.url, "body": body}},
            {"name": "stored", "needs": ["a"], "sleep": "50ms"},
            {"name": "b", "needs": ["stored"], "http": on},
        ]);
        assert_eq!(run(&world, json!({"steps": steps})).await.phase, Some(Phase::Succeeded));
        assert_eq!(endpoint.at(&format!("/{digits}?id={digits}"))[0].body, body);
    }
}

#[tokio::test]
async fn a_large_answer_fails_only_a_step_that_reads_it() {
    let world = World::new().await;
    let endpoint = Endpoint::start(async |_| reply(200, json!({"id": 7, "text": "x".repeat(100 << 10)}))).await;
    let _operator = world.operator(&[]).await;
    assert_eq!(call(&world, json!({"url": endpoint.url})).await.phase, StepPhase::Succeeded);
    let then = async |when: &str| {
        let reader = json!({"name": "b", "needs": ["a"], "when": when, "sleep": 0});
        run(&world, json!({"steps": [{"name": "a", "http": {"url": endpoint.url}}, reader]})).await.steps.remove(1)
    };
    assert_eq!(then("steps.a.output.status == 200").await.phase, StepPhase::Succeeded);
    assert_failed(&then("steps.a.output.body.id == 7").await, Reason::ExpressionFailed, "use http.output");
}

#[tokio::test]
async fn the_status_of_an_answer_past_the_limit_still_counts() {
    let world = World::new().await;
    let answer = async |request: Received| reply([503, 201][request.earlier], json!("x".repeat(5 * MIB)));
    let endpoint = Endpoint::start(answer).await;
    let _operator = world.operator(&[]).await;
    let step = step(&world, json!({"retry": {}, "http": {"url": endpoint.url, "body": "b"}})).await;
    assert_eq!((step.phase, step.attempts), (StepPhase::Succeeded, 2), "{}", step.message);
    assert!(step.omitted[0].message.contains("larger than 4 MiB"));
}
