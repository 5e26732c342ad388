//! The targets of `make fuzz`. Each feeds arbitrary bytes to some of our parsers, asserts what must hold for any input,
//! and returns whether the bytes were accepted. None of them opens a connection.

mod cli;
mod connect;
mod console;
mod history;
mod http_step;
mod job_step;
mod packs;
mod server;
mod spec;
mod sql_step;

use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::Timestamp;

use crate::api::Format;

/// No message and no output may show this. Seeds hold it, so that the fuzzer varies what is around it.
const SECRET: &str = "Swordfish";
const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// A target's name, which is also that of its folder of seeds, and its function.
pub type FuzzTarget = (&'static str, fn(&[u8]) -> bool);

/// All the targets.
pub const TARGETS: [FuzzTarget; 24] = [
    ("duration", spec::duration),
    ("template", spec::template),
    ("manifest", spec::manifest),
    ("schedule", spec::schedule),
    ("request", http_step::request),
    ("response", http_step::response),
    ("mask", http_step::mask),
    ("clickhouse", sql_step::clickhouse),
    ("job", job_step::job),
    ("dmi", packs::dmi),
    ("parquet", |bytes| packs::pack(Format::Parquet, bytes)),
    ("notification", packs::notified),
    ("object_key", packs::object_key),
    ("event", server::event),
    ("form", server::form),
    ("signature", server::signature),
    ("delivery", server::delivery),
    ("callback", server::callback),
    ("postgres_url", connect::postgres_url),
    ("address", connect::address),
    ("query", history::query),
    ("labels", history::labels),
    ("console", console::console),
    ("arguments", cli::arguments),
];

/// The first line as text, and the rest.
fn first_line(bytes: &[u8]) -> (String, &[u8]) {
    let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
    (String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned(), parts.next().unwrap_or_default())
}

/// Lines of `name: value` as headers, and the body that follows an empty line.
fn headers_and_body(bytes: &[u8]) -> (HeaderMap, &[u8]) {
    let end = memchr::memmem::find(bytes, b"\n\n");
    let (head, body) = end.map_or((bytes, &[][..]), |end| (&bytes[..end], &bytes[end + 2..]));
    let header = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
        Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value[1..].trim_ascii()).ok()?))
    };
    (HeaderMap::from_iter(head.split(|byte| *byte == b'\n').take(100).filter_map(header)), body)
}

/// Runs `work` on a runtime that has no driver for sockets.
fn without_network<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().expect("it needs no resources").block_on(work)
}

#[test]
fn each_parser_takes_its_seeds() {
    for (name, target) in TARGETS {
        for seed in std::fs::read_dir(format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap() {
            let path = seed.unwrap().path();
            assert!(crate::simulate::on_operator_stack(|| target(&std::fs::read(&path).unwrap())), "{path:?}");
        }
    }
}
