//! Selects keys in a ClickHouse query, by a range or by name, without making the query too long.

use clickhouse::query::Query;

/// A query may have 256 KiB. Keys stand in it up to twice, and escaping may double them.
const KEY_BYTES_PER_QUERY: usize = 56 << 10;

/// A condition on the column `key`, with the values for its `?`s.
pub struct KeyCondition<'a> {
    pub sql: String,
    values: Vec<&'a str>,
}

impl<'a> KeyCondition<'a> {
    pub fn between(bounds: &[(&str, Option<&'a str>)]) -> Self {
        let given = bounds.iter().filter_map(|(operator, bound)| Some((format!("key {operator} ?"), (*bound)?)));
        let (parts, values): (Vec<_>, _) = given.unzip();
        Self { sql: parts.join(" AND "), values }
    }

    /// As many conditions as it takes to name all the keys.
    pub fn any_of(keys: impl IntoIterator<Item = &'a String>) -> Vec<Self> {
        let mut groups = Vec::<Vec<&str>>::new();
        let mut room = 0;
        for key in keys {
            let bytes = key.len() + 4;
            if bytes > room {
                groups.push(Vec::new());
                room = KEY_BYTES_PER_QUERY.max(bytes);
            }
            room -= bytes;
            groups.last_mut().into_iter().for_each(|group| group.push(key));
        }
        let condition =
            |values: Vec<&'a str>| Self { sql: format!("key IN ({})", vec!["?"; values.len()].join(", ")), values };
        groups.into_iter().map(condition).collect()
    }

    pub fn bind(&self, query: Query) -> Query {
        self.values.iter().fold(query, Query::bind)
    }
}
