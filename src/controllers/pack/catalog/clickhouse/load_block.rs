//! Encodes ledger rows as one block in ClickHouse's Native format, so that an insert stores all of them or none.
//!
//! An old server takes the end of a connection for the end of the data. With a row-based format, it would store the rows
//! sent before a crash, and a run would get a part of its batch or directory. A block begins with its number of rows,
//! so the server refuses one that is cut short.

use clickhouse::{
    error::{Error, Result},
    native::{Block, builder::BlockBuilder, encode::Encode},
};

use crate::controllers::pack::catalog::LoadRow;

/// The columns of `<table>_load_rows`, while they are being filled.
struct LoadColumns<'a> {
    rows: &'a [LoadRow],
    block: BlockBuilder,
}

impl<'a> LoadColumns<'a> {
    fn add<T: Encode>(&mut self, name: &str, value: impl Fn(&'a LoadRow) -> T) -> Result<()> {
        let mut column = self.block.upsert_column(name).map_err(|error| Error::Other(error.into()))?;
        column.add_all(self.rows.iter().map(value)).map(drop).map_err(Error::Other)
    }
}

/// Returns the block to insert into `<table>_load_rows`. There must be at least one row.
pub fn block_of(rows: &[LoadRow]) -> Result<Block> {
    let mut columns = LoadColumns { rows, block: BlockBuilder::new() };
    columns.add("bucket", |row| &row.bucket)?;
    columns.add("key", |row| &row.key)?;
    columns.add("etag", |row| &row.etag)?;
    columns.add("generation", |row| row.generation)?;
    columns.add("template", |row| &row.template)?;
    columns.add("execution", |row| &row.execution)?;
    columns.add("action", |row| <&str>::from(row.action))?;
    columns.add("state", |row| <&str>::from(row.state))?;
    columns.add("reason", |row| &row.reason)?;
    columns.add("message", |row| &row.message)?;
    columns.add("started_micros", |row| row.started_micros)?;
    columns.add("finished_micros", |row| row.finished_micros)?;
    columns.add("load_template", |row| &row.load_template)?;
    columns.add("ordinal", |row| row.ordinal)?;
    columns.add("revision", |row| row.revision)?;
    columns.add("owner", |row| &row.owner)?;
    columns.add("size", |row| row.size)?;
    columns.add("records", |row| row.records)?;
    columns.add("modified", |row| row.modified)?;
    columns.add("is_batch", |row| u8::from(row.is_batch))?;
    columns.add("was_loaded", |row| u8::from(row.was_loaded))?;
    columns.add("reload_micros", |row| row.reload_micros)?;
    columns.block.build().map_err(|error| Error::Other(error.into()))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_field_of_a_load_has_a_column() {
        let block = block_of(&[LoadRow::default()]).unwrap();
        let columns = BTreeSet::from_iter(block.columns().iter().map(|column| column.name()));
        let fields = serde_json::json!(LoadRow::default());
        assert_eq!(columns, fields.as_object().unwrap().keys().map(String::as_str).collect());
    }
}
