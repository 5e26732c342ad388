//! Checks the rules that keep the source easy to find one's way in. It reads the files under `src`, and needs no server.
//!
//! Unit tests are exempt from every rule: they may import whatever they need, and name their types as they like.

use std::{collections::BTreeMap, fs, path::Path, sync::LazyLock};

use regex_lite::Regex;

/// The folders of `src`. Each may import only from those that come after it.
const LAYERS: [&str; 16] = [
    "cli",
    "operator",
    "ui",
    "actions",
    "server",
    "view",
    "simulate",
    "controllers",
    "runs",
    "history",
    "runtime",
    "connect",
    "limits",
    "engine",
    "telemetry",
    "api",
];

/// What `src` holds besides the layers.
const ENTRY_POINTS: [&str; 3] = ["lib", "main", "bin"];

/// The layers whose results depend on their arguments alone.
const PURE_LAYERS: [&str; 3] = ["engine", "view", "simulate"];

/// How the paths begin that lead to a client, a clock, a random source or an async runtime.
const IMPURE_PATHS: [&str; 26] = [
    "async",
    "tokio",
    "tokio_util",
    "futures",
    "hyper",
    "hyper_util",
    "reqwest",
    "kube::Api",
    "kube::api::Api",
    "kube::Client",
    "kube::client",
    "kube::runtime",
    "crate::controllers",
    "crate::runs",
    "crate::history",
    "crate::runtime",
    "crate::connect",
    "crate::limits",
    "crate::telemetry",
    "std::fs",
    "std::net",
    "std::env",
    "std::process",
    "getrandom",
    "rand",
    "fastrand",
];

/// Clocks, which are found wherever in a path they stand.
const CLOCKS: [&str; 4] = ["Timestamp::now", "Zoned::now", "Instant", "SystemTime"];

#[test]
fn imports_point_down_the_list_of_layers() {
    assert_none(upward_imports(&SOURCES));
}

#[test]
fn the_pure_layers_use_no_client_clock_random_source_or_runtime() {
    assert_none(impurities(&SOURCES));
}

#[test]
fn every_type_has_a_doc_comment() {
    assert_none(undocumented_types(&SOURCES));
}

#[test]
fn no_type_name_is_declared_twice() {
    assert_none(repeated_type_names(&SOURCES));
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    let count = |file, text| upward_imports(&[SourceFile::parse(file, text)]).len();
    for text in [
        "use crate::cli::run;",
        "use crate::{api::{Step, marks}, runtime::{self, Secret as Other}};",
        "fn f() { crate::limits::FairQueue::each(1); }",
        "use super::super::super::server::Routes;",
        "mod inner { use super::super::super::super::view; }",
        "use crate::*;",
        "#[cfg(test)] use crate::cli; use crate::cli;",
    ] {
        assert_ne!(count("engine/plan/needs.rs", text), 0, "{text}");
    }
    for text in [
        "use crate::{api::Step, engine::Plan};",
        "use super::super::runtime;",
        "mod inner { use super::super::super::view; }",
        "// crate::cli\nconst A: (char, &str) = ('\"', \"crate::cli\");",
        "#[cfg(test)] mod tests { fn f() {} use crate::cli; }",
    ] {
        assert_eq!(count("engine/plan/needs.rs", text), 0, "{text}");
    }
    assert_eq!(count("engine/mod.rs", "use super::runtime;"), 1);
    assert_eq!(count("utils/mod.rs", ""), 1, "a folder that is not in the list");
}

#[test]
fn a_client_a_clock_or_a_runtime_is_found_in_a_pure_layer_only() {
    for text in [
        "use kube::{Api, ResourceExt};",
        "use std::{fmt, time::Instant};",
        "fn f() { jiff::Timestamp::now(); }",
        "fn f() { std::env::var(\"HOME\"); }",
        "fn f() { getrandom::u64(); }",
        "use super::super::telemetry::Metrics;",
        "async fn f() {}",
    ] {
        assert_eq!(impurities(&[SourceFile::parse("view/graph.rs", text)]).len(), 1, "{text}");
        assert_none(impurities(&[SourceFile::parse("cli/why.rs", text)]));
    }
    assert_none(impurities(&[SourceFile::parse("view/graph.rs", "use {jiff::Timestamp, kube::ResourceExt};")]));
}

#[test]
fn a_type_without_a_doc_comment_is_found() {
    let count = |text| undocumented_types(&[SourceFile::parse("api/mod.rs", text)]).len();
    assert_eq!(count("//! A module.\nstruct A; // B.\npub enum B {} trait C {} fn f(_: impl C) { type D = u8; }"), 4);
    assert_eq!(count("/// A.\n#[schemars(extend(\"a\" = [{}]))]\npub(crate) struct A;\nstruct B;"), 1);
    assert_eq!(count("impl Iterator for A { type Item = u8; }"), 0, "an associated type is no alias");
}

#[test]
fn a_name_that_two_modules_declare_is_found() {
    let files = [("api/a.rs", "struct Row; struct Page;"), ("cli/b.rs", "enum Row {} #[cfg(test)] struct Page;")];
    let found = repeated_type_names(&files.map(|(file, text)| SourceFile::parse(file, text)));
    assert_eq!(found, ["Row is declared in api/a.rs and cli/b.rs"]);
}

#[track_caller]
fn assert_none(violations: Vec<String>) {
    assert!(violations.is_empty(), "\n{}\n", violations.join("\n"));
}

fn upward_imports(files: &[SourceFile]) -> Vec<String> {
    let mut violations = Vec::new();
    for file in files.iter().filter(|file| !ENTRY_POINTS.contains(&file.layer())) {
        let Some(own) = LAYERS.iter().position(|layer| *layer == file.layer()) else {
            violations.push(format!("{} is in none of the layers", file.name));
            continue;
        };
        let is_allowed = |path: &str| LAYERS[own..].iter().any(|layer| begins_with(path, &format!("crate::{layer}")));
        let upward = file.paths.iter().filter(|path| path.starts_with("crate::") && !is_allowed(path));
        violations.extend(upward.map(|path| format!("{} uses {path}, which is not below it", file.name)));
    }
    violations
}

fn impurities(files: &[SourceFile]) -> Vec<String> {
    let is_impure = |path: &&String| {
        IMPURE_PATHS.iter().any(|start| begins_with(path, start))
            || CLOCKS.iter().any(|clock| format!("::{path}::").contains(&format!("::{clock}::")))
    };
    let pure_files = files.iter().filter(|file| PURE_LAYERS.contains(&file.layer()));
    pure_files
        .flat_map(|file| file.paths.iter().filter(is_impure).map(|path| format!("{} uses {path}", file.name)))
        .collect()
}

fn undocumented_types(files: &[SourceFile]) -> Vec<String> {
    let mut violations = Vec::new();
    for file in files {
        let undocumented = file.types.iter().filter(|declared| !declared.has_doc_comment);
        violations.extend(undocumented.map(|declared| format!("{}: {} has no doc comment", file.name, declared.name)));
    }
    violations
}

fn repeated_type_names(files: &[SourceFile]) -> Vec<String> {
    let mut places = BTreeMap::<&str, Vec<&str>>::new();
    for file in files {
        for declared in &file.types {
            places.entry(&declared.name).or_default().push(&file.name);
        }
    }
    places.retain(|_, files| files.len() > 1);
    places.into_iter().map(|(name, files)| format!("{name} is declared in {}", files.join(" and "))).collect()
}

/// Compares whole segments, so `rand` is not the beginning of `random`.
fn begins_with(path: &str, start: &str) -> bool {
    path.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

/// Every file under `src` that is not a unit test or a fuzz target.
static SOURCES: LazyLock<Vec<SourceFile>> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut to_visit = vec![root.clone()];
    let mut files = Vec::new();
    while let Some(path) = to_visit.pop() {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
        if name == "fuzz" || path.file_stem().unwrap() == "tests" {
            continue;
        }
        if path.is_dir() {
            to_visit.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        } else if name.ends_with(".rs") {
            files.push(SourceFile::parse(name, &fs::read_to_string(&path).unwrap()));
        }
    }
    for layer in LAYERS {
        assert!(
            files.iter().any(|file| file.layer() == layer && !file.types.is_empty()),
            "nothing was read of {layer}"
        );
    }
    files.sort_by(|a, b| a.name.cmp(&b.name));
    files
});

/// What the rules need to know about one file.
struct SourceFile {
    /// Its path under `src`.
    name: String,
    /// Every path and every single word in it. Those that begin with `self` or `super` are written from `crate`.
    paths: Vec<String>,
    types: Vec<DeclaredType>,
}

/// A struct, an enum, a trait or a type alias.
struct DeclaredType {
    name: String,
    has_doc_comment: bool,
}

/// What a pair of braces encloses.
enum Block {
    Module,
    /// In these, `type` declares an associated type and not an alias.
    ImplOrTrait,
    Other,
}

impl SourceFile {
    fn layer(&self) -> &str {
        self.name.split(['/', '.']).next().unwrap()
    }

    fn parse(name: &str, text: &str) -> Self {
        let mut file = Self { name: name.to_owned(), paths: Vec::new(), types: Vec::new() };
        let mut module = vec!["crate"];
        module.extend(name.trim_end_matches(".rs").split('/').filter(|part| *part != "mod"));
        let mut blocks = Vec::new();
        // The tokens since the current item or statement began.
        let mut item: Vec<&str> = Vec::new();

        let tokens = tokenize(text);
        let mut rest = tokens.as_slice();
        while let [token, after @ ..] = rest {
            match (*token, after) {
                ("#", ["[", "cfg", "(", "test", ")", "]", ..]) => {
                    rest = skip_until(after, &[";", "}"]);
                    item.clear();
                    continue;
                }
                ("#", ["[", ..]) => {
                    rest = skip_until(after, &["]"]);
                    continue;
                }
                ("{", _) => blocks.push(match item[..] {
                    [.., "mod", name] => {
                        module.push(name);
                        Block::Module
                    }
                    _ if !item.contains(&"fn") && (item.contains(&"impl") || item.contains(&"trait")) => {
                        Block::ImplOrTrait
                    }
                    _ => Block::Other,
                }),
                ("}", _) => {
                    if let Some(Block::Module) = blocks.pop() {
                        module.pop();
                    }
                }
                ("type", _) if matches!(blocks.last(), Some(Block::ImplOrTrait)) => {}
                ("struct" | "enum" | "trait" | "type", [name, ..]) if is_word(name) => {
                    let has_doc_comment = item.iter().any(|token| token.starts_with("///"));
                    file.types.push(DeclaredType { name: (*name).to_owned(), has_doc_comment });
                }
                _ => {}
            }
            if matches!(*token, "{" | "}" | ";") {
                item.clear();
            } else {
                item.push(token);
            }
            if is_word(token) {
                file.paths.extend(take_paths(&mut rest).iter().map(|path| resolve(path, &module)));
            } else {
                rest = after;
            }
        }
        file
    }
}

/// Splits Rust into words, literals, doc comments and punctuation. Other comments are dropped.
fn tokenize(text: &str) -> Vec<&str> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let comments = r"//[^\n]*|/\*.*?\*/";
        let raw_strings = r###"b?r##".*?"##|b?r#".*?"#|b?r".*?""###;
        let strings_and_chars = r#""(?:\\.|[^"\\])*"|'(?:\\.[^']*|[^'\\])'"#;
        Regex::new(&format!(r"(?s){comments}|{raw_strings}|{strings_and_chars}|\w+|::|\S")).unwrap()
    });
    let is_plain_comment =
        |token: &str| token.starts_with("/*") || token.starts_with("//") && !token.starts_with("///");
    TOKEN.find_iter(text).map(|found| found.as_str()).filter(|token| !is_plain_comment(token)).collect()
}

fn is_word(token: &str) -> bool {
    token.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
}

/// Returns what follows the first of the `ends` that is not inside brackets. It never leaves the enclosing brackets.
fn skip_until<'a, 't>(tokens: &'a [&'t str], ends: &[&str]) -> &'a [&'t str] {
    let mut depth = 0;
    for (position, token) in tokens.iter().enumerate() {
        match *token {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" if depth == 0 => return &tokens[position..],
            ")" | "]" | "}" => depth -= 1,
            _ => {}
        }
        if depth == 0 && ends.contains(token) {
            return &tokens[position + 1..];
        }
    }
    &[]
}

/// Takes one path from the front of the tokens. `a::{b, c::d}` gives both `a::b` and `a::c::d`.
fn take_paths<'t>(tokens: &mut &[&'t str]) -> Vec<Vec<&'t str>> {
    let first = *tokens.split_off_first().unwrap();
    if first == "{" {
        let mut paths = Vec::new();
        loop {
            match *tokens {
                ["}", rest @ ..] => {
                    *tokens = rest;
                    return paths;
                }
                [",", rest @ ..] | ["as", _, rest @ ..] => *tokens = rest,
                _ => paths.extend(take_paths(tokens)),
            }
        }
    }
    match *tokens {
        ["::", next, ..] if is_word(next) || matches!(*next, "{" | "*") => {
            tokens.split_off_first();
            take_paths(tokens).into_iter().map(|rest| [vec![first], rest].concat()).collect()
        }
        _ => vec![vec![first]],
    }
}

/// Writes a path that is relative to `module` from `crate`.
fn resolve(path: &[&str], module: &[&str]) -> String {
    if !matches!(path, ["self" | "super", _, ..]) {
        return path.join("::");
    }
    let mut resolved = module.to_vec();
    for segment in path {
        match *segment {
            "self" => {}
            "super" => _ = resolved.pop(),
            name => resolved.push(name),
        }
    }
    resolved.join("::")
}
