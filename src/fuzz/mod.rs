//! The targets of `make fuzz`. Each feeds arbitrary bytes to some of our parsers, asserts what must hold for any input,
//! and returns whether the bytes were accepted. None of them opens a connection.

mod connect;
mod history;
mod packs;
mod server;
mod spec;

use crate::api::Format;

/// A target's name, which is also that of its folder of seeds, and its function.
pub type FuzzTarget = (&'static str, fn(&[u8]) -> bool);

/// All the targets.
pub const TARGETS: [FuzzTarget; 12] = [
    ("duration", spec::duration),
    ("template", spec::template),
    ("dmi", packs::dmi),
    ("parquet", |bytes| packs::pack(Format::Parquet, bytes)),
    ("notification", packs::notified),
    ("event", server::event),
    ("form", server::form),
    ("signature", server::signature),
    ("delivery", server::delivery),
    ("postgres_url", connect::postgres_url),
    ("query", history::query),
    ("labels", history::labels),
];

#[test]
fn each_parser_takes_its_seeds() {
    for (name, target) in TARGETS {
        for seed in std::fs::read_dir(format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap() {
            let path = seed.unwrap().path();
            assert!(crate::simulate::on_operator_stack(|| target(&std::fs::read(&path).unwrap())), "{path:?}");
        }
    }
}
