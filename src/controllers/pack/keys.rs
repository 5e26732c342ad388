//! What a key says by itself: whether a PackReconcile is about it, its directory and partition, and whether it is a
//! writer's work file.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use crate::{api::PackReconcileSpec, engine::InvalidSpec};

/// What Hive writes for a partition whose value is null.
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// Tells the keys that a PackReconcile is about from the others in its bucket.
pub struct KeyFilter {
    spec: PackReconcileSpec,
    include: GlobSet,
    exclude: GlobSet,
}

/// The field of `spec.source` that leaves a key out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeftOutBy {
    Prefix,
    Suffix,
    Include,
    Exclude,
}

impl KeyFilter {
    pub fn new(spec: &PackReconcileSpec) -> Result<Self, InvalidSpec> {
        let include = compile("spec.source.include", &spec.source.include)?;
        let exclude = compile("spec.source.exclude", &spec.source.exclude)?;
        Ok(Self { spec: spec.clone(), include, exclude })
    }

    /// Whether the key is that of a pack or of a marker.
    pub fn covers(&self, key: &str) -> bool {
        self.left_out_by(key).is_none()
    }

    pub fn left_out_by(&self, key: &str) -> Option<LeftOutBy> {
        match key.strip_prefix(&self.spec.source.prefix) {
            None => Some(LeftOutBy::Prefix),
            Some(_) if self.spec.is_marker(key) => None,
            Some(_) if !key.ends_with(self.spec.suffix()) => Some(LeftOutBy::Suffix),
            Some(rest) => {
                // With the prefix `logs`, a glob is about what is in `logs/`, as it is with the prefix `logs/`.
                let rest = rest.strip_prefix('/').unwrap_or(rest);
                if !self.include.is_empty() && !self.include.is_match(rest) {
                    Some(LeftOutBy::Include)
                } else {
                    self.exclude.is_match(rest).then_some(LeftOutBy::Exclude)
                }
            }
        }
    }

    /// Whether the key is one that Spark, Hive or Delta Lake keeps for itself. A directory that the prefix names in
    /// full was asked for, and does not count. The view `<table>_unloaded` has the same list.
    pub fn is_work_file(&self, key: &str) -> bool {
        let rest = key.strip_prefix(directory_of(&self.spec.source.prefix)).unwrap_or(key);
        let (directories, name) = rest.rsplit_once('/').unwrap_or(("", rest));
        let is_for_work = |directory: &str| {
            matches!(directory, "_temporary" | "_delta_log" | "_spark_metadata")
                || directory.starts_with(".spark-staging")
                || directory.starts_with(".hive-staging")
        };
        directories.split('/').any(is_for_work) || name.strip_prefix('.').is_some_and(|name| name.ends_with(".crc"))
    }
}

fn compile(path: &str, globs: &[String]) -> Result<GlobSet, InvalidSpec> {
    let mut set = GlobSetBuilder::new();
    for (index, glob) in globs.iter().enumerate() {
        let invalid = |problem: String| InvalidSpec::new(&format!("{path}[{index}]"), format!("{glob:?} {problem}"));
        if glob.starts_with('/') || glob.ends_with('/') {
            return Err(invalid("cannot begin or end with /; write dir/** for all that is in a directory".to_owned()));
        }
        let glob = GlobBuilder::new(glob).literal_separator(true).backslash_escape(true).build();
        set.add(glob.map_err(|error| invalid(format!("is not a glob: {}", error.kind())))?);
    }
    set.build().map_err(|error| InvalidSpec::new(path, format!("{}; use fewer or simpler globs", error.kind())))
}

/// The key up to and including its last slash. It is empty at the top of the bucket.
pub fn directory_of(key: &str) -> &str {
    key.rfind('/').map_or("", |slash| &key[..=slash])
}

/// The Hive partitions in a key's directories: `dt=2026-03-01/a.parquet` gives `{"dt": "2026-03-01"}`.
pub fn partition_of(key: &str) -> Map<String, Value> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().replace('\0', "\u{fffd}");
    let pairs = directory_of(key).split('/').filter_map(|directory| directory.split_once('='));
    let value = |text: &str| if text == NULL_PARTITION { Value::Null } else { decoded(text).into() };
    pairs.filter(|(name, _)| !name.is_empty()).map(|(name, text)| (decoded(name), value(text))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn filter(mut source: Value) -> Result<KeyFilter, InvalidSpec> {
        source["bucket"] = "b".into();
        let spec = json!({
            "source": source,
            "format": "Parquet",
            "catalog": {"postgres": {"secretRef": {"name": "s"}}},
            "trigger": {"template": "t", "marker": "_SUCCESS"},
        });
        KeyFilter::new(&serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn globs_are_about_the_key_after_the_prefix_and_a_marker_needs_no_match() {
        for prefix in ["t", "t/"] {
            let source = json!({"prefix": prefix, "include": ["*.parquet", "dt=*/**"], "exclude": ["**/scratch/**"]});
            let filter = filter(source).unwrap();
            for (key, left_out_by) in [
                ("t/a.parquet", None),
                ("t/dt=1/b/a\n.parquet", None),
                ("t/other/_SUCCESS", None),
                ("u/a.parquet", Some(LeftOutBy::Prefix)),
                ("t/dt=1/not_SUCCESS", Some(LeftOutBy::Suffix)),
                ("t/other/a.parquet", Some(LeftOutBy::Include)),
                ("t/dt=1/scratch/a.parquet", Some(LeftOutBy::Exclude)),
            ] {
                assert_eq!(filter.left_out_by(key), left_out_by, "{key}");
            }
        }
    }

    #[test]
    fn a_glob_that_could_never_match_is_refused_by_its_field() {
        for glob in ["[a", "{a", "scratch/", "/a"] {
            let invalid = filter(json!({"exclude": ["a", glob]})).err().unwrap();
            assert!(invalid.to_string().starts_with("spec.source.exclude[1]"), "{invalid}");
        }
    }

    #[test]
    fn work_files_are_known_by_whole_names_after_the_prefix() {
        let whole = filter(json!({})).unwrap();
        for directory in ["_temporary", "_delta_log", "_spark_metadata", ".spark-staging-1", ".hive-staging_hive_2"] {
            assert!(whole.is_work_file(&format!("t/{directory}/0/a")) && whole.is_work_file(&format!("{directory}/a")));
        }
        assert!(whole.is_work_file("t/.part-0.parquet.crc"));
        for key in ["t/a.crc", "t/not_temporary/a", "t/_temporary", "t/_temporary2/a", "t/.a.crc/b"] {
            assert!(!whole.is_work_file(key), "{key}");
        }
        assert!(!filter(json!({"prefix": "t/_delta_log/"})).unwrap().is_work_file("t/_delta_log/0.parquet"));
    }

    #[test]
    fn partitions_are_read_from_directories_as_hive_escapes_them() {
        let key = "t/dt=2026-03-01/at=10%3A00+1/e=/n=__HIVE_DEFAULT_PARTITION__/=x/q=a=b%00/f=1.parquet";
        let expected = json!({"dt": "2026-03-01", "at": "10:00+1", "e": "", "n": null, "q": "a=b\u{fffd}"});
        assert_eq!(Value::from(partition_of(key)), expected);
    }
}
