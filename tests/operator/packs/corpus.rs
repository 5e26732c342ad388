//! Files that others wrote. `REDRIVE_TEST_CORPUS` names a folder with `parquet/`, which holds files of
//! apache/parquet-testing and an `expected.tsv` of file, bytes, rows and row groups; and with `dmi/`,
//! which holds ProjectDMX/DMI's golden pack.

use std::fs;

use super::*;

const GOLDEN: &str = "018f0000-0000-7000-8000-000000000f01";

#[tokio::test]
#[ignore = "needs a corpus"]
async fn every_file_of_the_corpus_gives_the_expected_figures() {
    let corpus = server("CORPUS");
    let table = fs::read_to_string(format!("{corpus}/parquet/expected.tsv")).unwrap();
    let files: Vec<Vec<_>> = table.lines().skip(1).map(|line| line.split('\t').collect()).collect();
    assert!(!files.is_empty());
    for database in [Database::Postgres, Database::ClickHouse] {
        let packs = Packs::new(database).await;
        for file in &files {
            packs.bucket.put(file[0], fs::read(format!("{corpus}/parquet/{}", file[0])).unwrap()).await;
        }
        let hash = "53a0873af5b5932ceb3e44223492aec11eadfb1d9298cb4cef81d8ca5337fd4e";
        let user =
            [("dmi-format", "dmi-pack-v1"), ("dmi-pack-id", GOLDEN), ("dmi-record-count", "10"), ("dmi-sha256", hash)];
        let (key, user) = (format!("{GOLDEN}.dmi-pack"), user.map(|(name, value)| (name.to_owned(), value.to_owned())));
        packs.bucket.put_with(&key, fs::read(format!("{corpus}/dmi/{key}")).unwrap(), user.into()).await;
        packs.create("format: Parquet").await;
        packs.create_named("dmi", "format: DmiPack").await;
        let _operator = packs.world.operator(&[]).await;
        assert_eq!(packs.synced().await.problems, []);
        packs.history.first("dmi", |status| status.packs == Some(1)).await;

        let expected = |columns: &[usize]| {
            let mut rows: Vec<_> =
                files.iter().map(|file| Vec::from_iter(columns.iter().map(|at| file[*at])).join("|")).collect();
            rows.sort();
            rows
        };
        assert_eq!(
            packs.sql("SELECT key, size, records FROM {t} WHERE key LIKE '%.parquet'").await,
            expected(&[0, 1, 2])
        );
        let groups = "SELECT key, sum(records), count(*) FROM {t}_entries WHERE key LIKE '%.parquet' GROUP BY key";
        assert_eq!(packs.sql(groups).await, expected(&[0, 2, 3]));
        let tensors =
            packs.sql("SELECT ordinal, byte_offset, byte_length FROM {t}_entries WHERE key LIKE '%.dmi-pack'").await;
        assert_eq!(
            tensors.join(" "),
            "0|64|16 1|128|16 2|192|16 3|256|32 4|320|32 5|384|32 6|448|64 7|512|64 8|576|128 9|704|128"
        );
    }
}
