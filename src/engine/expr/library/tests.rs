use serde_json::json;

use crate::engine::{expr::tests::eval, json};

#[test]
fn each_function_gives_what_its_namesake_does() {
    let params = json::from_text(r#"{"mixed": [3, 1.5, 2.0], "map": {"b": 1, "a": 2}, "large": 18446744073709551616}"#);
    for (source, expected) in [
        ("json.encode({'b': [1, null], 'a': 'x\"y'})", json!(r#"{"a":"x\"y","b":[1,null]}"#)),
        ("json.decode('{\"a\": [1, 2.5]}').a", json!([1, 2.5])),
        ("json.encode(json.decode('[18446744073709551617]'))", json!("[18446744073709551617]")),
        ("lists.range(3)", json!([0, 1, 2])),
        ("[[1, [2]], [3]].flatten()", json!([1, [2], 3])),
        ("[[1, [2]], [3]].flatten(2).reverse().slice(0, 2)", json!([3, 2])),
        ("[2, 1, 2.0, '2', {'a': 1}, {'a': 1.0}, 1u].distinct()", json!([2, 1, "2", {"a": 1}])),
        ("params.mixed.sort()", json!([1.5, 2, 3])),
        ("['b', 'a'].sort() + [].sort()", json!(["a", "b"])),
        ("[{'n': 2}, {'n': 1.5}].sortBy(x, x.n).map(x, x.n)", json!([1.5, 2])),
        ("[params.mixed.sum(), [1, 2].sum(), [].sum()]", json!([6.5, 3, 0])),
        ("[duration('1m'), duration('1s')].sum()", json!("61s")),
        ("[params.mixed.min(), params.mixed.max(), params.mixed.isSorted()]", json!([1.5, 3, false])),
        ("[[1, 2].first().value(), [1, 2].last().value(), [].first().orValue(0)]", json!([1, 2, 0])),
        ("[[1, 2, 1].indexOf(1), [1, 2, 1].lastIndexOf(1), [1].indexOf(7), 'ab'.indexOf('b')]", json!([0, 2, -1, 1])),
        (
            "[sets.contains([1, 2], [2.0]), sets.intersects([1], [2]), sets.equivalent([1, 1], [1])]",
            json!([true, false, true]),
        ),
        ("[params.map.keys(), params.map.values()]", json!([["a", "b"], [2, 1]])),
        ("params.map.merge({'a': 0, 'c': 3})", json!({"a": 0, "b": 1, "c": 3})),
        ("sha256('abc')", json!("ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad")),
        ("sha256(b'abc') == sha256('abc')", json!(true)),
        ("[urlEncode('a b&c/é~'), urlDecode('a+b%26%C3%A9')]", json!(["a%20b%26c%2F%C3%A9~", "a b&é"])),
        ("string(base64.decode(base64.encode('a:b')))", json!("a:b")),
        ("params.mixed.map(x, int(math.floor(x)))", json!([3, 1, 2])),
        ("['a1b22'.find('[0-9]+'), 'a'.find('b'), matches('a', 'a')]", json!(["1", "", true])),
        ("['a1b22'.findAll('[0-9]+'), 'a1b22'.findAll('[0-9]', 2)]", json!([["1", "22"], ["1", "2"]])),
        ("[regex.extract('id=7;', 'id=([0-9]+)').value(), regex.extract('a', 'b').orValue('')]", json!(["7", ""])),
        (r"regex.replace('a-b c-d', '(.)-(.)', r'\2$\\\1')", json!(r"b$\a d$\c")),
        ("regex.replace('aaa', 'a', 'b', 2)", json!("bba")),
        ("[0 < params.large, params.large > 1e30, string(params.large)]", json!([true, false, "18446744073709551616"])),
        ("params.large < json.decode('18446744073709551617') && double(params.large) > 1e19", json!(true)),
        ("[{'n': 1}].map(json, json.n)", json!([1])),
    ] {
        assert_eq!(eval(source, &params).map_err(|error| error.to_string()), Ok(expected), "{source}");
    }
}

#[test]
fn a_timestamp_is_read_and_formatted_in_utc_unless_a_zone_is_given() {
    for (call, expected) in [
        ("getHours()", json!(22)),
        ("getMinutes()", json!(0)),
        ("getFullYear()", json!(2025)),
        ("getDate()", json!(31)),
        ("getHours('Asia/Tokyo')", json!(7)),
        ("format('%Y-%m-%d %H:%M')", json!("2025-12-31 22:00")),
        ("format('%F %R %Z', 'Europe/Berlin')", json!("2025-12-31 23:00 CET")),
        ("format('%R%:z', '-03:30')", json!("18:30-03:30")),
    ] {
        assert_eq!(
            eval(&format!("timestamp('2026-01-01T03:30:00+05:30').{call}"), &json!({})).unwrap(),
            expected,
            "{call}"
        );
    }
    assert_eq!(eval("duration('90m').getHours()", &json!({})).unwrap(), 1);
}

#[test]
fn an_argument_that_makes_no_sense_is_an_error_that_says_why() {
    for (source, expected) in [
        ("json.decode('{')", "the text is not JSON"),
        ("[1, 'a'].sort()", "int and string have no order"),
        ("[1.0, 0.0 / 0.0].sort()", "have no order"),
        ("'a'.sort()", "list"),
        ("['a', 'b'].sum()", "only numbers"),
        ("[9223372036854775807, 1].sum()", "verflow"),
        ("[].max()", "the list is empty"),
        ("timestamp(0).format('2006-01-02')", "strftime"),
        ("timestamp(0).format('%F', 'Berlin')", "not a time zone"),
        (r"regex.replace('a', 'a', r'\1')", "the number of a group"),
        ("urlDecode('%ff')", "not UTF-8"),
    ] {
        let error = eval(source, &json!({})).unwrap_err().to_string();
        assert!(error.contains(expected), "{source}: {error}");
    }
}

#[test]
fn a_duration_is_read_whole_or_refused() {
    let read = |text: &str| eval("duration(duration(params))", &json!(text)).map_err(|error| error.to_string());
    for text in ["1h30m", "1.5h", "90min", "5.4e3s", "1h30m\n", "1h1800000ms"] {
        assert_eq!(read(text), Ok(json!("5400s")), "{text}");
    }
    assert_eq!([read("0"), read("-1s")], [Ok(json!("0s")), Ok(json!("-1s"))]);
    for text in ["1h 30m", "1h30", "1hxyz", "1month", "1min30s", "1h2d", ""] {
        assert!(read(text).is_err_and(|error| error.contains("is not a duration")), "{text}");
    }
}

#[test]
fn the_functions_are_metered() {
    let params = json!({"list": (0..20_000).collect::<Vec<_>>(), "text": "a".repeat(400_000)});
    assert_eq!(eval("params.list.distinct().size()", &params).unwrap(), 20_000);
    for source in [
        "lists.range(1000000)",
        "lists.range(100).map(x, size(lists.range(10000)))",
        "json.decode('[' + params.text.replace('a', '[],') + '0]')",
        "params.list.all(x, size(json.encode(params.text)) > 0)",
        "params.list.all(x, size(urlEncode(params.text + '')) > 0)",
        "params.list.all(x, size(params.list.sortBy(y, 0)) > 0)",
        "params.list.all(x, sets.contains(params.list, []))",
        "params.text.substring(380000).findAll('a')",
        "regex.replace(params.text.substring(399000), 'a', params.text)",
    ] {
        assert!(eval(source, &params).is_err_and(|error| error.exhausted), "{source}");
    }
}
