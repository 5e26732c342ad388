//! Checks a Parquet footer before the `parquet` crate decodes it, because the crate recurses on a schema without limit
//! and allocates for the counts that a footer claims.
//!
//! The crate reads a known field as what it should be, whatever type the bytes declare. Other Thrift readers pass over
//! a field of an unexpected type, and old writers rely on that. So this check knows the fields too, and takes such a
//! field out of the footer before the crate sees it.

use std::borrow::Cow;

use super::{EXPANSION, PackRejection, RejectionKind};

const MAX_NESTING: usize = 32;
const MAX_SCHEMA_DEPTH: usize = 100;
/// About what one decoded struct takes, with our JSON of it; and one number or string in a list.
const STRUCT_BYTES: u64 = 160;
const ELEMENT_BYTES: u64 = 8;
const MAX_DECODED_BYTES: u64 = 768 << 20;

/// A type of Thrift's compact protocol. A struct lists its fields from id 1.
#[derive(Clone, Copy)]
enum ThriftType {
    Unknown,
    Bool,
    Byte,
    Int,
    Double,
    Binary,
    List(&'static ThriftType),
    Struct(&'static [ThriftType]),
}
use ThriftType::{Binary, Bool, Byte, Double, Int, List, Struct, Unknown};

const EMPTY: ThriftType = Struct(&[]);
const TIME: ThriftType = Struct(&[Bool, Struct(&[EMPTY; 3])]);
#[rustfmt::skip]
const LOGICAL_TYPE: ThriftType = Struct(&[
    EMPTY, EMPTY, EMPTY, EMPTY, Struct(&[Int, Int]), EMPTY, TIME, TIME, Unknown, Struct(&[Byte, Bool]),
    EMPTY, EMPTY, EMPTY, EMPTY, EMPTY, Struct(&[Byte]), Struct(&[Binary]), Struct(&[Binary, Int]), EMPTY,
]);
const SCHEMA_ELEMENT: &[ThriftType] = &[Int, Int, Int, Binary, Int, Int, Int, Int, Int, LOGICAL_TYPE];
const KEY_VALUES: ThriftType = List(&Struct(&[Binary, Binary]));
const STATISTICS: ThriftType = Struct(&[Binary, Binary, Int, Int, Binary, Binary, Bool, Bool, Int]);
#[rustfmt::skip]
const COLUMN_METADATA: ThriftType = Struct(&[
    Int, List(&Int), List(&Binary), Int, Int, Int, Int, KEY_VALUES, Int, Int, Int, STATISTICS, List(&Struct(&[Int; 3])),
    Int, Int, Struct(&[Int, List(&Int), List(&Int)]), Struct(&[Struct(&[Double; 8]), List(&Int)]),
]);
const COLUMN_CHUNK: ThriftType = Struct(&[Binary, Int, COLUMN_METADATA, Int, Int, Int, Int]);
const ROW_GROUP: ThriftType =
    Struct(&[List(&COLUMN_CHUNK), Int, Int, List(&Struct(&[Int, Bool, Bool])), Int, Int, Int]);
const FILE: &[ThriftType] =
    &[Int, List(&Struct(SCHEMA_ELEMENT)), Int, List(&ROW_GROUP), KEY_VALUES, Binary, List(&Struct(&[EMPTY; 3]))];

/// Why a footer is refused before it is decoded.
#[derive(Debug, thiserror::Error)]
enum ThriftError {
    #[error("the footer is not valid Thrift")]
    Malformed,
    #[error("the footer is nested too deeply")]
    TooDeep,
    #[error("a group of the schema claims more children than there are")]
    TooManyChildren,
    #[error("the schema is nested more than 100 levels deep")]
    SchemaTooDeep,
}

/// Rejects a footer that is malformed, or that would take too much memory to decode. Returns it without the fields
/// that are of an unexpected type.
pub fn check(footer: &[u8]) -> Result<Cow<'_, [u8]>, PackRejection> {
    let mut scanner =
        ThriftScanner { rest: footer, edited: Vec::new(), unedited: footer, decoded: 0, path_bytes: 0, row_groups: 0 };
    scanner
        .fields(FILE, 0, |scanner, id, type_, shape| match id {
            2 => scanner.schema(),
            _ => scanner.value(type_, shape, 0).map(|length| scanner.row_groups += if id == 4 { length } else { 0 }),
        })
        .map_err(|error| PackRejection::corrupt(error.to_string()))?;
    // Each row group's entry names each column by its whole path.
    let decoded = scanner.decoded.saturating_add(scanner.path_bytes.saturating_mul(scanner.row_groups + 2));
    if decoded > (footer.len() as u64 * EXPANSION + (1 << 20)).min(MAX_DECODED_BYTES) {
        return Err(PackRejection::new(
            RejectionKind::FooterTooLarge,
            format!("decoding the footer would take {} MiB", decoded >> 20),
        ));
    }
    if scanner.unedited.len() == footer.len() {
        return Ok(Cow::Borrowed(footer));
    }
    scanner.edited.extend_from_slice(scanner.unedited);
    Ok(Cow::Owned(scanner.edited))
}

/// Reads through a footer's Thrift encoding without keeping any value, and estimates what decoding it would take.
struct ThriftScanner<'a> {
    rest: &'a [u8],
    /// These two together are the footer without the fields that have been left out so far.
    edited: Vec<u8>,
    unedited: &'a [u8],
    /// An estimate of the memory that decoding all so far takes.
    decoded: u64,
    path_bytes: u64,
    row_groups: u64,
}

/// Whether a type as declared on the wire is read in the same way as `shape`.
fn fits(type_: u8, shape: ThriftType) -> bool {
    matches!(
        (type_, shape),
        (_, Unknown)
            | (1 | 2, Bool)
            | (3, Byte)
            | (4..=6, Int)
            | (7, Double)
            | (8, Binary)
            | (9, List(_))
            | (12, Struct(_))
    )
}

fn unzigzag(number: u64) -> i64 {
    (number >> 1).cast_signed() ^ -(number & 1).cast_signed()
}

/// In a list or a map, unlike in a struct, a bool has a byte of its own.
fn element_type(type_: u8) -> u8 {
    if matches!(type_, 1 | 2) { 3 } else { type_ }
}

/// A field's header in the form that states its id, and not the distance from the field before it.
fn long_header(type_: u8, id: i16) -> [u8; 4] {
    let zigzag = ((id << 1) ^ (id >> 15)).cast_unsigned();
    [type_, zigzag as u8 | 0x80, (zigzag >> 7) as u8 | 0x80, (zigzag >> 14) as u8]
}

impl ThriftScanner<'_> {
    /// Replaces what has been read since `rest` had this length.
    fn replace_since(&mut self, length: usize, with: &[u8]) {
        self.edited.extend_from_slice(&self.unedited[..self.unedited.len() - length]);
        self.edited.extend_from_slice(with);
        self.unedited = self.rest;
    }

    /// Whether the value that comes next is of the type that `shape` has, down to the elements of a list.
    fn comes_as(&self, type_: u8, shape: ThriftType) -> bool {
        fits(type_, shape)
            && match (shape, self.rest.first()) {
                (List(element), Some(header)) => header >> 4 == 0 || fits(header & 15, *element),
                _ => true,
            }
    }

    fn byte(&mut self) -> Result<u8, ThriftError> {
        self.rest.split_off_first().copied().ok_or(ThriftError::Malformed)
    }

    fn skip(&mut self, bytes: u64) -> Result<u64, ThriftError> {
        usize::try_from(bytes)
            .ok()
            .and_then(|bytes| self.rest.split_off(..bytes))
            .map(|_| bytes)
            .ok_or(ThriftError::Malformed)
    }

    fn varint(&mut self) -> Result<u64, ThriftError> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(ThriftError::Malformed)
    }

    /// The length of a list, and the type of its elements.
    fn list(&mut self) -> Result<(u64, u8), ThriftError> {
        let header = self.byte()?;
        let length = if header >> 4 == 15 { self.varint()? } else { (header >> 4).into() };
        (length <= self.rest.len() as u64).then_some((length, header & 15)).ok_or(ThriftError::Malformed)
    }

    /// Hands each field of a struct to `read`, with its id, its declared type and its known shape. A field of
    /// an unexpected type is left out instead.
    fn fields(
        &mut self,
        shapes: &[ThriftType],
        depth: usize,
        mut read: impl FnMut(&mut Self, i16, u8, ThriftType) -> Result<(), ThriftError>,
    ) -> Result<(), ThriftError> {
        self.decoded += STRUCT_BYTES;
        let mut id = 0i16;
        let mut follows_gap = false;
        loop {
            let start = self.rest.len();
            let header = self.byte()?;
            id = match (header & 15, header >> 4) {
                (0, _) => return Ok(()),
                (_, 0) => unzigzag(self.varint()?).try_into().ok(),
                (_, delta) => id.checked_add(delta.into()),
            }
            .ok_or(ThriftError::Malformed)?;
            let shape =
                usize::try_from(id).ok().and_then(|id| shapes.get(id.checked_sub(1)?)).copied().unwrap_or(Unknown);
            let type_ = header & 15;
            if !self.comes_as(type_, shape) {
                self.value(type_, Unknown, depth + 1)?;
                self.replace_since(start, &[]);
                follows_gap = true;
                continue;
            }
            if std::mem::take(&mut follows_gap) {
                self.replace_since(start, &long_header(type_, id));
            }
            read(self, id, type_, shape)?;
        }
    }

    /// Passes over one value. Returns a number as it is encoded, or the length of a string or a list.
    fn value(&mut self, type_: u8, shape: ThriftType, depth: usize) -> Result<u64, ThriftError> {
        match type_ {
            _ if depth > MAX_NESTING => Err(ThriftError::TooDeep),
            1 | 2 => Ok(0),
            3 => self.skip(1),
            4..=6 => self.varint(),
            7 => self.skip(8),
            8 => self.varint().and_then(|length| self.skip(length)),
            9 | 10 => {
                let element = if let List(element) = shape { *element } else { Unknown };
                let (length, type_) = self.list()?;
                self.decoded += length * ELEMENT_BYTES;
                let type_ = element_type(type_);
                (0..length).try_for_each(|_| self.value(type_, element, depth + 1).map(drop)).map(|()| length)
            }
            11 => {
                let length = self.varint()?;
                let types = if length == 0 { 0 } else { self.byte()? };
                // Each entry takes at least two bytes, so a length that is too large soon fails.
                for type_ in (0..length).flat_map(|_| [types >> 4, types & 15]) {
                    self.value(element_type(type_), Unknown, depth + 1)?;
                }
                Ok(length)
            }
            12 => {
                let shapes = if let Struct(shapes) = shape { shapes } else { &[] };
                self.fields(shapes, depth, |scanner, _, type_, shape| scanner.value(type_, shape, depth + 1).map(drop))
                    .map(|()| 0)
            }
            13 => self.skip(16),
            _ => Err(ThriftError::Malformed),
        }
    }

    /// The schema is a tree, written as a list in which each node says how many children follow it.
    fn schema(&mut self) -> Result<(), ThriftError> {
        let (length, _) = self.list()?;
        // For each group that is open: how many children are to come, and the bytes of its path.
        let mut open: Vec<(u64, u64)> = Vec::new();
        for after in (0..length).rev() {
            let mut name = 0;
            let mut children = 0;
            self.fields(SCHEMA_ELEMENT, 1, |scanner, id, type_, shape| {
                match (id, scanner.value(type_, shape, 1)?) {
                    (4, length) => name = length,
                    (5, count) => children = unzigzag(count),
                    _ => {}
                }
                Ok(())
            })?;
            let children = u64::try_from(children).ok().filter(|children| *children <= after);
            let children = children.ok_or(ThriftError::TooManyChildren)?;
            let path = open.last_mut().map_or(0, |(to_come, path)| {
                *to_come -= 1;
                *path + name + ELEMENT_BYTES
            });
            if children > 0 {
                open.push((children, path));
            } else {
                self.path_bytes = self.path_bytes.saturating_add(path);
            }
            self.decoded += children * ELEMENT_BYTES;
            if open.len() > MAX_SCHEMA_DEPTH {
                return Err(ThriftError::SchemaTooDeep);
            }
            while open.pop_if(|(to_come, _)| *to_come == 0).is_some() {}
        }
        Ok(())
    }
}
