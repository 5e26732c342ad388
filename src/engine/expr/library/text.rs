//! Functions that encode, decode and hash text.

use base64::{Engine, prelude::BASE64_STANDARD};
use cel::{
    ExecutionError,
    common::{
        types::{CelBytes, CelString},
        value::CowVal,
    },
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};

use super::{Args, Called, arg};
use crate::engine::{
    expr::{result, value},
    json,
};

/// All but the characters that mean the same in every part of a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

fn string<'b, 'v>(text: String) -> Called<'b, 'v> {
    Ok(CowVal::owned(CelString::from(text)))
}

pub fn json_encode<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    let value = result::to_json(args[0].as_ref());
    string(json::to_string(&value.map_err(|problem| ExecutionError::function_error("json.encode", problem))?))
}

pub fn json_decode<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    let value = value::parse(arg::<CelString>(&args, 0)?.as_bytes());
    let not_json = |error| ExecutionError::function_error("json.decode", format!("the text is not JSON: {error}"));
    Ok(CowVal::Owned(value.map_err(not_json)?))
}

pub fn base64_encode<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    string(BASE64_STANDARD.encode(arg::<CelString>(&args, 0)?.inner()))
}

pub fn sha256<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    let bytes = match args[0].downcast_ref::<CelBytes>() {
        Some(bytes) => bytes.inner(),
        None => arg::<CelString>(&args, 0)?.as_bytes(),
    };
    string(hex::encode(Sha256::digest(bytes)))
}

pub fn url_encode<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    string(utf8_percent_encode(arg::<CelString>(&args, 0)?, RESERVED).to_string())
}

/// As in a query or a form, `+` stands for a space.
pub fn url_decode<'b, 'v>(args: Args<'b, 'v>) -> Called<'b, 'v> {
    let spaced = arg::<CelString>(&args, 0)?.replace('+', " ");
    let decoded = percent_decode_str(&spaced).decode_utf8();
    string(decoded.map_err(|_| ExecutionError::function_error("urlDecode", "the result is not UTF-8 text"))?.into())
}
