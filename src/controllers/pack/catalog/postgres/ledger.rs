//! The ledger in PostgreSQL. Its joins are lateral, so that each goes along a primary key whatever the statistics say.

use async_trait::async_trait;
use tokio_postgres::{Row, types::Type};

use super::{PostgresCatalog, PostgresParam, begin, refused, run};
use crate::{
    connect::LeaseGuard,
    controllers::pack::{
        PackError,
        catalog::{
            KeyFacts, KeySelection, Ledger, LoadRow, RowState, StartedRun, failed,
            ledger::{DIRECTORY_KEYS, PAGE_KEYS},
            prefix_end,
        },
    },
};

/// The migration to version 2. The defaults are constants, so no row is rewritten, however many there are.
pub const MIGRATION: &str = r#"
    ALTER TABLE "{t}"
        ADD COLUMN generation bigint NOT NULL DEFAULT 1,
        ADD COLUMN partition jsonb NOT NULL DEFAULT '{}',
        ADD COLUMN writer text NOT NULL DEFAULT '';
    CREATE TABLE "{t}_loads" (
        bucket text COLLATE "C" NOT NULL,
        key text COLLATE "C" NOT NULL,
        etag text NOT NULL,
        generation bigint NOT NULL,
        template text NOT NULL,
        execution text NOT NULL,
        state text NOT NULL,
        reason text NOT NULL,
        started_at timestamptz NOT NULL,
        finished_at timestamptz,
        message text NOT NULL DEFAULT '',
        action text NOT NULL DEFAULT 'load',
        load_template text NOT NULL,
        ordinal bigint NOT NULL DEFAULT 1,
        revision bigint NOT NULL DEFAULT 0,
        owner text NOT NULL DEFAULT '',
        size bigint NOT NULL DEFAULT 0,
        records bigint,
        modified bigint NOT NULL DEFAULT 0,
        is_batch boolean NOT NULL DEFAULT false,
        was_loaded boolean NOT NULL DEFAULT false,
        reload_micros bigint,
        PRIMARY KEY (bucket, key, load_template, ordinal, execution)
    );
    CREATE INDEX ON "{t}_loads" (owner) WHERE state IN ('running', 'stuck');
    CREATE TABLE "{t}_notices" (
        bucket text NOT NULL,
        posted_micros bigint NOT NULL,
        id bigint NOT NULL,
        keys text[] NOT NULL,
        PRIMARY KEY (bucket, posted_micros, id)
    );
    CREATE VIEW "{t}_columns" AS
    SELECT pack.bucket, pack.key, field.name, field.type
    FROM "{t}" AS pack, jsonb_to_recordset(pack.metadata -> 'schema') AS field (name text, type text)
    WHERE pack.state = 'indexed' AND pack.format = 'Parquet';
    CREATE VIEW "{t}_unloaded" AS
    SELECT pack.bucket, pack.key, pack.etag, pack.generation, pack.size, pack.last_modified, pack.partition,
        coalesce(tried.template, '') AS template,
        coalesce(tried.execution, '') AS execution,
        coalesce(nullif(tried.state, 'succeeded'), 'pending') AS state,
        coalesce(tried.reason, CASE WHEN pack.key ~
            '(^|/)((_temporary|_delta_log|_spark_metadata|[.](spark|hive)-staging[^/]*)/|[.][^/]*[.]crc$)'
            THEN 'WorkFile' ELSE '' END) AS reason,
        coalesce(tried.message, '') AS message
    FROM "{t}" AS pack
    LEFT JOIN LATERAL (
        SELECT etag, generation FROM "{t}_loads" WHERE (bucket, key, state) = (pack.bucket, pack.key, 'succeeded')
        ORDER BY started_at DESC LIMIT 1) AS loaded ON true
    LEFT JOIN LATERAL (
        SELECT template, execution, state, reason, message FROM "{t}_loads"
        WHERE (bucket, key, etag, generation) = (pack.bucket, pack.key, pack.etag, pack.generation)
        ORDER BY started_at DESC LIMIT 1) AS tried ON true
    WHERE pack.state = 'indexed' AND (tried.state IN ('failed', 'cancelled', 'stuck')
        OR (loaded.etag, loaded.generation) IS DISTINCT FROM (pack.etag, pack.generation))"#;

/// The columns that [`load_row`] reads, of a table that is called `load`.
const LOAD_COLUMNS: &str = "load.bucket, load.key, load.etag, load.generation, load.template, load.execution,
    load.action, load.state, load.reason, load.message, (extract(epoch FROM load.started_at) * 1000000)::bigint,
    (extract(epoch FROM load.finished_at) * 1000000)::bigint, load.load_template, load.ordinal, load.revision,
    load.owner, load.size, load.records, load.modified, load.is_batch, load.was_loaded, load.reload_micros";
const LOAD_COLUMN_COUNT: usize = 22;
const FACTS: &str = r#"
    SELECT {load}, pack.key, pack.etag, pack.generation, pack.size, pack.records,
        extract(epoch FROM pack.last_modified)::bigint, (extract(epoch FROM pack.indexed_at) * 1000000)::bigint,
        pack.state, run.key IS NOT NULL
    FROM (SELECT * FROM "{t}" WHERE bucket = $1 AND {condition}) AS pack
    LEFT JOIN LATERAL (
        SELECT key FROM "{t}_runs" WHERE (bucket, key, etag, template) = ($1, pack.key, pack.etag, $2) LIMIT 1
    ) AS run ON true
    LEFT JOIN LATERAL (
        SELECT * FROM "{t}_loads" WHERE (bucket, key, load_template) = ($1, pack.key, $2)
        ORDER BY ordinal DESC, execution DESC LIMIT 1
    ) AS load ON true"#;
const SAVE: &str = r#"
    WITH new AS (
        SELECT *, to_timestamp(0) + started_micros * interval '1 microsecond' AS started_at,
            to_timestamp(0) + finished_micros * interval '1 microsecond' AS finished_at
        FROM json_to_recordset($2::json) AS given (key text, etag text, generation bigint, template text, execution text,
            action text, state text, reason text, message text, started_micros bigint, finished_micros bigint,
            load_template text, ordinal bigint, revision bigint, owner text, size bigint, records bigint,
            modified bigint, is_batch boolean, was_loaded boolean, reload_micros bigint)
    ), loads AS (
        INSERT INTO "{t}_loads" AS stored (bucket, key, etag, generation, template, execution, action, state, reason,
            message, started_at, finished_at, load_template, ordinal, revision, owner, size, records, modified,
            is_batch, was_loaded, reload_micros)
        SELECT $1, key, etag, generation, template, execution, action, state, reason, message, started_at, finished_at,
            load_template, ordinal, revision, owner, size, records, modified, is_batch, was_loaded, reload_micros
        FROM new
        ON CONFLICT (bucket, key, load_template, ordinal, execution) DO UPDATE SET
            (state, reason, message, finished_at, revision, owner, reload_micros) = (excluded.state, excluded.reason,
            excluded.message, excluded.finished_at, excluded.revision, excluded.owner, excluded.reload_micros)
        WHERE stored.revision <= excluded.revision
    )
    INSERT INTO "{t}_runs" AS stored (bucket, key, etag, template, execution, started_at)
    SELECT DISTINCT ON (key, etag, template) $1, key, etag, template, execution, started_at FROM new
    WHERE action <> 'unload' ORDER BY key, etag, template, started_at DESC
    ON CONFLICT (bucket, key, etag, template) DO UPDATE SET
        (execution, started_at) = (excluded.execution, excluded.started_at)
    WHERE stored.execution <> excluded.execution AND stored.started_at < excluded.started_at"#;
/// Each notice also takes away some that are over a day old.
const POST_NOTICE: &str = r#"
    WITH outdated AS (
        DELETE FROM "{t}_notices" WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM "{t}_notices"
            WHERE bucket = $1 AND posted_micros < (extract(epoch FROM now() - interval '1 day') * 1000000)::bigint
            LIMIT 100 FOR UPDATE SKIP LOCKED))
    )
    INSERT INTO "{t}_notices" VALUES ($1, (extract(epoch FROM now()) * 1000000)::bigint, $2, $3)"#;

impl PostgresCatalog {
    /// Runs a query whose `$1` is the bucket.
    async fn read<T>(
        &self,
        query: &str,
        params: &[PostgresParam<'_>],
        decode: impl Fn(&Row) -> Result<T, tokio_postgres::Error>,
    ) -> Result<Vec<T>, PackError> {
        let params = [&[(&self.bucket as _, Type::TEXT)], params].concat();
        let rows = run(self.client.lock().await.query_typed(&self.sql(query), &params)).await?;
        rows.iter().map(decode).collect::<Result<_, _>>().map_err(refused)
    }

    /// Runs a statement whose `$1` is the bucket.
    pub(super) async fn change(&self, statement: &str, params: &[PostgresParam<'_>]) -> Result<(), PackError> {
        let never_runs_out = LeaseGuard::default();
        self.change_while_leading(statement, params, &never_runs_out).await
    }

    /// The same, but it rolls back if the Lease has run out in the meantime, such as during a wait for a lock.
    async fn change_while_leading(
        &self,
        statement: &str,
        params: &[PostgresParam<'_>],
        lease_guard: &LeaseGuard,
    ) -> Result<(), PackError> {
        let params = [&[(&self.bucket as _, Type::TEXT)], params].concat();
        let mut client = self.client.lock().await;
        let transaction = begin(&mut client).await?;
        run(transaction.query_typed(&self.sql(statement), &params)).await?;
        lease_guard.check()?;
        run(transaction.commit()).await
    }
}

fn count(row: &Row, column: usize) -> Result<u64, tokio_postgres::Error> {
    row.try_get(column).map(i64::unsigned_abs)
}

fn load_row(row: &Row) -> Result<LoadRow, tokio_postgres::Error> {
    Ok(LoadRow {
        bucket: row.try_get(0)?,
        key: row.try_get(1)?,
        etag: row.try_get(2)?,
        generation: count(row, 3)?,
        template: row.try_get(4)?,
        execution: row.try_get(5)?,
        action: row.try_get::<_, String>(6)?.into(),
        state: row.try_get::<_, String>(7)?.into(),
        reason: row.try_get(8)?,
        message: row.try_get(9)?,
        started_micros: row.try_get(10)?,
        finished_micros: row.try_get(11)?,
        load_template: row.try_get(12)?,
        ordinal: count(row, 13)?,
        revision: count(row, 14)?,
        owner: row.try_get(15)?,
        size: count(row, 16)?,
        records: row.try_get::<_, Option<i64>>(17)?.map(i64::unsigned_abs),
        modified: row.try_get(18)?,
        is_batch: row.try_get(19)?,
        was_loaded: row.try_get(20)?,
        reload_micros: row.try_get(21)?,
    })
}

fn facts(row: &Row) -> Result<KeyFacts, tokio_postgres::Error> {
    let first = LOAD_COLUMN_COUNT;
    Ok(KeyFacts {
        key: row.try_get(first)?,
        etag: row.try_get(first + 1)?,
        generation: count(row, first + 2)?,
        size: count(row, first + 3)?,
        records: row.try_get::<_, Option<i64>>(first + 4)?.map(i64::unsigned_abs),
        last_modified: row.try_get(first + 5)?,
        indexed_micros: row.try_get(first + 6)?,
        state: RowState::from_stored(row.try_get(first + 7)?),
        has_run: row.try_get(first + 8)?,
        last: row.try_get::<_, Option<&str>>(0)?.map(|_| load_row(row)).transpose()?,
    })
}

#[async_trait]
impl Ledger for PostgresCatalog {
    async fn page_end(&self, prefix: &str, after: &str) -> Result<Option<String>, PackError> {
        let query = format!(
            r#"SELECT key FROM "{{t}}" WHERE bucket = $1 AND key >= $2 AND key > $3 AND ($4 IS NULL OR key < $4)
            ORDER BY key OFFSET {} LIMIT 1"#,
            PAGE_KEYS - 1
        );
        let params: [PostgresParam; 3] =
            [(&prefix, Type::TEXT), (&after, Type::TEXT), (&prefix_end(prefix), Type::TEXT)];
        Ok(self.read(&query, &params, |row| row.try_get(0)).await?.pop())
    }

    async fn key_facts(&self, template: &str, selection: KeySelection<'_>) -> Result<Vec<KeyFacts>, PackError> {
        let query = |condition: &str| FACTS.replace("{load}", LOAD_COLUMNS).replace("{condition}", condition);
        let text = Type::TEXT;
        let template: PostgresParam = (&template, text.clone());
        match selection {
            KeySelection::Page { prefix, after, upto } => {
                let query = query("key >= $3 AND key > $4 AND ($5 IS NULL OR key <= $5) AND ($6 IS NULL OR key < $6)");
                let end = prefix_end(prefix);
                let params: [PostgresParam; 5] =
                    [template, (&prefix, text.clone()), (&after, text.clone()), (&upto, text.clone()), (&end, text)];
                self.read(&query, &params, facts).await
            }
            KeySelection::Keys(keys) => {
                self.read(&query("key = ANY($3)"), &[template, (&keys, Type::TEXT_ARRAY)], facts).await
            }
            KeySelection::Directory(directory) => {
                let query = query(&format!(
                    "key >= $3 AND ($4 IS NULL OR key < $4) AND state <> 'missing'
                    AND strpos(substr(key, length($3) + 1), '/') = 0 ORDER BY key LIMIT {DIRECTORY_KEYS}"
                ));
                self.read(&query, &[template, (&directory, text.clone()), (&prefix_end(directory), text)], facts).await
            }
        }
    }

    async fn started_runs(&self, template: &str, keys: &[String]) -> Result<Vec<StartedRun>, PackError> {
        let query = r#"SELECT key, etag, execution, (extract(epoch FROM started_at) * 1000000)::bigint FROM "{t}_runs"
            WHERE bucket = $1 AND template = $2 AND key = ANY($3)"#;
        let decode = |row: &Row| {
            Ok(StartedRun {
                key: row.try_get(0)?,
                etag: row.try_get(1)?,
                execution: row.try_get(2)?,
                started_micros: row.try_get(3)?,
            })
        };
        self.read(query, &[(&template, Type::TEXT), (&keys, Type::TEXT_ARRAY)], decode).await
    }

    async fn open_loads(&self, owner: &str) -> Result<Vec<LoadRow>, PackError> {
        let query = format!(
            r#"SELECT {LOAD_COLUMNS} FROM "{{t}}_loads" AS load
            WHERE bucket = $1 AND owner = $2 AND state IN ('running', 'stuck')"#
        );
        self.read(&query, &[(&owner, Type::TEXT)], load_row).await
    }

    async fn save_loads(&self, rows: &[LoadRow], lease_guard: &LeaseGuard) -> Result<(), PackError> {
        self.change_while_leading(SAVE, &[(&serde_json::to_string(rows).map_err(failed)?, Type::TEXT)], lease_guard)
            .await
    }

    async fn post_notice(&self, id: u64, keys: &[String]) -> Result<(), PackError> {
        self.change(POST_NOTICE, &[(&id.cast_signed(), Type::INT8), (&keys, Type::TEXT_ARRAY)]).await
    }

    async fn notices_since(&self, micros: i64) -> Result<Vec<u64>, PackError> {
        let query = r#"SELECT id FROM "{t}_notices" WHERE bucket = $1 AND posted_micros >= $2"#;
        self.read(query, &[(&micros, Type::INT8)], |row| row.try_get(0).map(i64::cast_unsigned)).await
    }

    async fn noticed_keys(&self, micros: i64, ids: &[u64]) -> Result<Vec<String>, PackError> {
        let query = r#"SELECT DISTINCT unnest(keys) FROM "{t}_notices" WHERE bucket = $1 AND posted_micros >= $2 AND id = ANY($3)"#;
        let ids = Vec::from_iter(ids.iter().map(|id| id.cast_signed()));
        self.read(query, &[(&micros, Type::INT8), (&ids, Type::INT8_ARRAY)], |row| row.try_get(0)).await
    }
}
