//! Turns a column chunk's physical statistics into bounds by its logical type.
//!
//! Queries skip data because of these bounds, so a bound that might be wrong is left out.

use jiff::{SignedDuration, Timestamp, civil, tz::Offset};
use parquet::{
    basic::{ConvertedType, LogicalType, SortOrder, TimeUnit, Type},
    file::{metadata::ColumnChunkMetaData, statistics::Statistics},
    schema::types::ColumnDescriptor,
};
use serde_json::{Map, Number, Value};

const MAX_BOUND_BYTES: usize = 1024;

/// How a column's physical values are to be read, from its logical type or its older converted type.
#[derive(Clone, Copy, PartialEq)]
enum ColumnType {
    /// What the physical type says.
    Plain,
    Text,
    Unsigned,
    Decimal {
        scale: i32,
    },
    Date,
    /// `digits` is those of a second that the unit has.
    Time {
        digits: u8,
    },
    Timestamp {
        digits: u8,
        is_utc: bool,
    },
    Uuid,
    Float16,
    /// It has no order that we know.
    Unordered(&'static str),
}

fn column_type(column: &ColumnDescriptor) -> ColumnType {
    let digits = |unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => 3,
        TimeUnit::MICROS => 6,
        TimeUnit::NANOS => 9,
    };
    use ConvertedType as Old;
    match (column.logical_type_ref(), column.converted_type()) {
        (Some(LogicalType::Time(time)), _) => ColumnType::Time { digits: digits(&time.unit) },
        (Some(LogicalType::Timestamp(time)), _) => {
            ColumnType::Timestamp { digits: digits(&time.unit), is_utc: time.is_adjusted_to_u_t_c }
        }
        (Some(LogicalType::Decimal(decimal)), _) => ColumnType::Decimal { scale: decimal.scale },
        (Some(LogicalType::Uuid), _) => ColumnType::Uuid,
        (Some(LogicalType::Float16), _) => ColumnType::Float16,
        (Some(LogicalType::Geometry(_)), _) => ColumnType::Unordered("geometry"),
        (Some(LogicalType::Geography(_)), _) => ColumnType::Unordered("geography"),
        // The crate fills in the converted type for each logical type that has one.
        (_, Old::UTF8 | Old::ENUM | Old::JSON) => ColumnType::Text,
        (_, Old::UINT_8 | Old::UINT_16 | Old::UINT_32 | Old::UINT_64) => ColumnType::Unsigned,
        (_, Old::DECIMAL) => ColumnType::Decimal { scale: column.type_scale() },
        (_, Old::DATE) => ColumnType::Date,
        (_, Old::TIME_MILLIS) => ColumnType::Time { digits: 3 },
        (_, Old::TIME_MICROS) => ColumnType::Time { digits: 6 },
        (_, Old::TIMESTAMP_MILLIS) => ColumnType::Timestamp { digits: 3, is_utc: true },
        (_, Old::TIMESTAMP_MICROS) => ColumnType::Timestamp { digits: 6, is_utc: true },
        (_, Old::INTERVAL) => ColumnType::Unordered("interval"),
        _ if column.physical_type() == Type::INT96 => ColumnType::Unordered("int96"),
        _ if column.sort_order() == SortOrder::UNDEFINED => ColumnType::Unordered("unknown"),
        _ => ColumnType::Plain,
    }
}

pub fn type_name(column: &ColumnDescriptor) -> String {
    let physical = column.physical_type().to_string().to_lowercase();
    match column_type(column) {
        ColumnType::Plain if physical.ends_with("byte_array") => "binary".to_owned(),
        ColumnType::Plain => physical,
        ColumnType::Text => "string".to_owned(),
        ColumnType::Unsigned => format!("u{physical}"),
        ColumnType::Decimal { scale } => format!("decimal({},{scale})", column.type_precision()),
        ColumnType::Date => "date".to_owned(),
        ColumnType::Time { digits } => format!("time({digits})"),
        ColumnType::Timestamp { digits, is_utc } => format!("timestamp{}({digits})", if is_utc { "tz" } else { "" }),
        ColumnType::Uuid => "uuid".to_owned(),
        ColumnType::Float16 => "float16".to_owned(),
        ColumnType::Unordered(name) => name.to_owned(),
    }
}

/// `{min, max, null_count, inexact}`, each only if it is known.
pub fn of(chunk: &ColumnChunkMetaData) -> Value {
    let mut fields = Map::new();
    if let Some(statistics) = chunk.statistics() {
        fields.extend(statistics.null_count_opt().map(|count| ("null_count".to_owned(), count.into())));
        if let Some((min, max)) = bounds(statistics, chunk.column_descr()) {
            fields.extend([("min".to_owned(), min), ("max".to_owned(), max)]);
            if !statistics.min_is_exact() || !statistics.max_is_exact() {
                fields.insert("inexact".to_owned(), true.into());
            }
        }
    }
    Value::Object(fields)
}

/// Both or neither: a NaN at one end shows that the writer's comparisons were unsound.
fn bounds(statistics: &Statistics, column: &ColumnDescriptor) -> Option<(Value, Value)> {
    let column_type = column_type(column);
    let physical = column.physical_type();
    // The old fields were compared as signed, which for bytes and unsigned numbers is not their order.
    let is_bytes = matches!(physical, Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY);
    if statistics.is_min_max_deprecated() && (is_bytes || column_type == ColumnType::Unsigned) {
        return None;
    }
    let (min, max) = (statistics.min_bytes_opt()?, statistics.max_bytes_opt()?);
    let bounds = (value(min, physical, column_type)?, value(max, physical, column_type)?);
    is_in_order(min, max, physical, column_type)?.then_some(bounds)
}

/// Some writers compared unsigned numbers as signed, and decimals as bytes. It shows when `min` is above `max`.
fn is_in_order(min: &[u8], max: &[u8], physical: Type, column_type: ColumnType) -> Option<bool> {
    fn by<const N: usize, T: PartialOrd>(read: fn([u8; N]) -> T, min: &[u8], max: &[u8]) -> Option<bool> {
        Some(read(min.try_into().ok()?) <= read(max.try_into().ok()?))
    }
    match (physical, column_type) {
        (Type::FLOAT, _) => by(f32::from_le_bytes, min, max),
        (Type::DOUBLE, _) => by(f64::from_le_bytes, min, max),
        (Type::INT32, ColumnType::Unsigned) => by(u32::from_le_bytes, min, max),
        (Type::INT64, ColumnType::Unsigned) => by(u64::from_le_bytes, min, max),
        (Type::INT32, _) => by(i32::from_le_bytes, min, max),
        (Type::INT64, _) => by(i64::from_le_bytes, min, max),
        (_, ColumnType::Decimal { .. }) => Some(big_endian(min)? <= big_endian(max)?),
        (_, ColumnType::Float16) => by(half::f16::from_le_bytes, min, max),
        _ => Some(min <= max),
    }
}

fn value(bytes: &[u8], physical: Type, column_type: ColumnType) -> Option<Value> {
    let float = |number: f64| Number::from_f64(number).map(Value::Number);
    match (physical, column_type) {
        (_, ColumnType::Unordered(_)) | (Type::INT96, _) => None,
        _ if bytes.len() > MAX_BOUND_BYTES => None,
        (Type::BOOLEAN, _) => Some((*bytes.first()? != 0).into()),
        (Type::FLOAT, _) => float(f32::from_le_bytes(bytes.try_into().ok()?).into()),
        (Type::DOUBLE, _) => float(f64::from_le_bytes(bytes.try_into().ok()?)),
        (Type::INT32, ColumnType::Unsigned) => Some(u32::from_le_bytes(bytes.try_into().ok()?).into()),
        (Type::INT64, ColumnType::Unsigned) => Some(u64::from_le_bytes(bytes.try_into().ok()?).into()),
        (Type::INT32, _) => integer(i32::from_le_bytes(bytes.try_into().ok()?).into(), column_type),
        (Type::INT64, _) => integer(i64::from_le_bytes(bytes.try_into().ok()?), column_type),
        // A catalog cannot store U+0000, and with a stand-in the bound would be wrong.
        (_, ColumnType::Text) => str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).map(Value::from),
        (_, ColumnType::Decimal { scale }) => decimal(big_endian(bytes)?, scale),
        (_, ColumnType::Float16) => float(half::f16::from_le_bytes(bytes.try_into().ok()?).to_f64()),
        (_, ColumnType::Uuid) => {
            let digits = hex::encode(<[u8; 16]>::try_from(bytes).ok()?);
            Some([&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-").into())
        }
        _ => Some(hex::encode(bytes).into()),
    }
}

/// Times have a fixed width, so that they compare as text too.
fn integer(number: i64, column_type: ColumnType) -> Option<Value> {
    let moment = |nanos_each: i128| {
        let moment = Timestamp::UNIX_EPOCH
            .checked_add(SignedDuration::try_from_nanos_i128(i128::from(number) * nanos_each)?)
            .ok()?;
        Some(Offset::UTC.to_datetime(moment)).filter(|moment| moment.year() > 0)
    };
    let in_unit = |digits: u8| Some((moment(10i128.pow(9 - u32::from(digits)))?, usize::from(digits)));
    match column_type {
        ColumnType::Decimal { scale } => decimal(number.into(), scale),
        ColumnType::Date => Some(moment(86_400_000_000_000)?.date().to_string().into()),
        ColumnType::Time { digits } => {
            let (moment, digits) = in_unit(digits).filter(|(moment, _)| moment.date() == civil::date(1970, 1, 1))?;
            Some(format!("{:.digits$}", moment.time()).into())
        }
        ColumnType::Timestamp { digits, is_utc } => {
            let (moment, digits) = in_unit(digits)?;
            Some(format!("{moment:.digits$}{}", if is_utc { "Z" } else { "" }).into())
        }
        _ => Some(number.into()),
    }
}

/// As a string, since a JSON number would be rounded by most readers.
fn decimal(unscaled: i128, scale: i32) -> Option<Value> {
    let scale = usize::try_from(scale).ok().filter(|scale| *scale <= 76)?;
    let digits = format!("{:0width$}", unscaled.unsigned_abs(), width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    Some(format!("{}{whole}{}{fraction}", if unscaled < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" }).into())
}

/// Two's complement of any length, if it fits.
fn big_endian(bytes: &[u8]) -> Option<i128> {
    let (first, rest) = bytes.split_first()?;
    rest.iter()
        .try_fold(i128::from(first.cast_signed()), |number, byte| number.checked_mul(256)?.checked_add((*byte).into()))
}
