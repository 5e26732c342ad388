//! The functions that expressions can call, and what to suggest for one that they cannot.

use std::ops::RangeInclusive;

use crate::api::text;

/// The names of some functions, and how many arguments each takes, not counting a method's receiver.
type Signatures = [(&'static str, RangeInclusive<usize>)];

pub const FUNCTIONS: &Signatures = &[
    ("optional.none", 0..=0),
    ("bool bytes double duration dyn int string timestamp type uint size has callbackUrl", 1..=1),
    ("json.encode json.decode base64.encode base64.decode sha256 urlEncode urlDecode strings.quote", 1..=1),
    ("lists.range optional.of optional.ofNonZeroValue", 1..=1),
    ("math.abs math.ceil math.floor math.round math.trunc math.sign math.sqrt", 1..=1),
    ("math.isInf math.isNaN math.isFinite math.bitNot", 1..=1),
    ("math.bitAnd math.bitOr math.bitXor math.bitShiftLeft math.bitShiftRight", 2..=2),
    ("math.greatest math.least", 1..=usize::MAX),
    ("matches regex.extract sets.contains sets.intersects sets.equivalent", 2..=2),
    ("regex.replace", 3..=4),
];

pub const METHODS: &Signatures = &[
    ("size lowerAscii upperAscii trim reverse value hasValue keys values", 0..=0),
    ("sort distinct isSorted sum min max first last", 0..=0),
    ("join flatten getFullYear getMonth getDate getDayOfMonth getDayOfWeek getDayOfYear", 0..=1),
    ("getHours getMinutes getSeconds getMilliseconds", 0..=1),
    ("contains startsWith endsWith matches find charAt or orValue merge", 1..=1),
    ("indexOf lastIndexOf split substring findAll format", 1..=2),
    ("slice all exists exists_one existsOne filter sortBy optMap optFlatMap", 2..=2),
    ("map replace", 2..=3),
];

/// What other languages call things, in lower case and without underscores, and how each is written here.
const ELSEWHERE: [(&str, &str); 30] = [
    ("toupper touppercase upper uppercase", "text.upperAscii()"),
    ("tolower tolowercase lower lowercase", "text.lowerAscii()"),
    ("len length count", "size(x)"),
    ("tostring str text", "string(x)"),
    ("toint parseint asint integer number", "int(x)"),
    ("float tofloat parsefloat asfloat", "double(x)"),
    ("tojson stringify dumps marshal jsonencode", "json.encode(x)"),
    ("fromjson parse parsejson loads unmarshal json jsondecode jsonpath", "json.decode(text)"),
    ("b64enc btoa base64 tobase64 base64encode", "base64.encode(text)"),
    ("b64dec atob frombase64 base64decode", "string(base64.decode(text))"),
    ("encodeuricomponent urlquery escape queryescape", "urlEncode(text)"),
    ("includes", "text.contains(part), or x in list"),
    ("strip trimspace", "text.trim()"),
    ("hasprefix beginswith", "text.startsWith(part)"),
    ("hassuffix", "text.endsWith(part)"),
    ("replaceall", "text.replace(old, new)"),
    ("substr", "text.substring(start, end)"),
    ("default coalesce get getordefault orelse", "a.?b.orValue(c)"),
    ("any some", "list.exists(x, condition)"),
    ("every", "list.all(x, condition)"),
    ("foreach select", "list.map(x, value)"),
    ("uniq unique", "list.distinct()"),
    ("sorted", "list.sort()"),
    ("concat append push", "a + b"),
    ("isempty empty", "size(x) == 0"),
    ("seq sequence", "lists.range(count)"),
    ("strftime formatdate formattime", "timestamp(x).format('%Y-%m-%d')"),
    ("now today date", "timestamp(execution.createdAt), since a call that is sent again must stay the same"),
    ("uuid uuidv4 random", "execution.uid, since a call that is sent again must stay the same"),
    ("success failure always cancelled", "a step in finally that reads execution.outcome"),
];

pub fn names(signatures: &Signatures) -> impl Iterator<Item = &'static str> {
    signatures.iter().flat_map(|(names, _)| names.split(' '))
}

pub fn is_namespace(word: &str) -> bool {
    names(FUNCTIONS).any(|name| name.split_once('.').is_some_and(|(namespace, _)| namespace == word))
}

fn arguments(signatures: &Signatures, name: &str) -> Option<RangeInclusive<usize>> {
    signatures.iter().find(|(names, _)| names.split(' ').any(|known| known == name)).map(|(_, count)| count.clone())
}

/// `count` does not include a method's receiver.
pub fn accepts(name: &str, is_method: bool, count: usize) -> bool {
    arguments(if is_method { METHODS } else { FUNCTIONS }, name).is_some_and(|wanted| wanted.contains(&count))
}

/// What is wrong with a call that [`accepts`] does not.
pub fn problem(name: &str, is_method: bool, count: usize) -> String {
    match (is_method, arguments(METHODS, name), arguments(FUNCTIONS, name)) {
        (true, Some(wanted), _) | (false, _, Some(wanted)) => {
            let wanted = match wanted.into_inner() {
                (0, 0) => "no arguments".to_owned(),
                (1, 1) => "1 argument".to_owned(),
                (least, most) if least == most => format!("{least} arguments"),
                (least, usize::MAX) => format!("{least} or more arguments"),
                (least, most) => format!("{least} or {most} arguments"),
            };
            format!("{name} takes {wanted}, but is given {count}")
        }
        (false, Some(_), _) => format!("{name} is a method; write x.{name}(…)"),
        (true, _, Some(_)) => format!("{name} is not a method; write {name}(x)"),
        (_, None, None) => format!("there is no function {:?}{}", text::excerpt(name, 64), suggestion(name)),
    }
}

fn suggestion(name: &str) -> String {
    let last = |name: &'_ str| name.rsplit('.').next().unwrap_or_default().to_lowercase().replace('_', "");
    let word = last(name);
    if let Some((_, here)) = ELSEWHERE.iter().find(|(names, _)| names.split(' ').any(|other| other == word)) {
        return format!("; use {here}");
    }
    let known = || names(FUNCTIONS).chain(names(METHODS));
    let meant = text::nearest(name, known()).or_else(|| known().find(|known| last(known) == word));
    meant.map_or("; docs/expressions.md lists them all".to_owned(), |meant| format!("; did you mean {meant:?}?"))
}
