//! Turns a column chunk's physical statistics into bounds by its logical type.
//!
//! A reader skips data on the word of these bounds, so one that might be wrong is left out.

use jiff::{SignedDuration, Timestamp, civil, tz::Offset};
use parquet::{
    basic::{ConvertedType, LogicalType, SortOrder, TimeUnit, Type},
    file::{metadata::ColumnChunkMetaData, statistics::Statistics},
    schema::types::ColumnDescriptor,
};
use serde_json::{Map, Number, Value};

const MAX_BOUND_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Meaning {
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

fn meaning(column: &ColumnDescriptor) -> Meaning {
    let digits = |unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => 3,
        TimeUnit::MICROS => 6,
        TimeUnit::NANOS => 9,
    };
    use ConvertedType as Old;
    match (column.logical_type_ref(), column.converted_type()) {
        (Some(LogicalType::Time(time)), _) => Meaning::Time { digits: digits(&time.unit) },
        (Some(LogicalType::Timestamp(time)), _) => {
            Meaning::Timestamp { digits: digits(&time.unit), is_utc: time.is_adjusted_to_u_t_c }
        }
        (Some(LogicalType::Decimal(decimal)), _) => Meaning::Decimal { scale: decimal.scale },
        (Some(LogicalType::Uuid), _) => Meaning::Uuid,
        (Some(LogicalType::Float16), _) => Meaning::Float16,
        (Some(LogicalType::Geometry(_)), _) => Meaning::Unordered("geometry"),
        (Some(LogicalType::Geography(_)), _) => Meaning::Unordered("geography"),
        // The crate fills in the converted type for each logical type that has one.
        (_, Old::UTF8 | Old::ENUM | Old::JSON) => Meaning::Text,
        (_, Old::UINT_8 | Old::UINT_16 | Old::UINT_32 | Old::UINT_64) => Meaning::Unsigned,
        (_, Old::DECIMAL) => Meaning::Decimal { scale: column.type_scale() },
        (_, Old::DATE) => Meaning::Date,
        (_, Old::TIME_MILLIS) => Meaning::Time { digits: 3 },
        (_, Old::TIME_MICROS) => Meaning::Time { digits: 6 },
        (_, Old::TIMESTAMP_MILLIS) => Meaning::Timestamp { digits: 3, is_utc: true },
        (_, Old::TIMESTAMP_MICROS) => Meaning::Timestamp { digits: 6, is_utc: true },
        (_, Old::INTERVAL) => Meaning::Unordered("interval"),
        _ if column.physical_type() == Type::INT96 => Meaning::Unordered("int96"),
        _ if column.sort_order() == SortOrder::UNDEFINED => Meaning::Unordered("unknown"),
        _ => Meaning::Plain,
    }
}

pub fn type_name(column: &ColumnDescriptor) -> String {
    let physical = column.physical_type().to_string().to_lowercase();
    match meaning(column) {
        Meaning::Plain if physical.ends_with("byte_array") => "binary".to_owned(),
        Meaning::Plain => physical,
        Meaning::Text => "string".to_owned(),
        Meaning::Unsigned => format!("u{physical}"),
        Meaning::Decimal { scale } => format!("decimal({},{scale})", column.type_precision()),
        Meaning::Date => "date".to_owned(),
        Meaning::Time { digits } => format!("time({digits})"),
        Meaning::Timestamp { digits, is_utc } => format!("timestamp{}({digits})", if is_utc { "tz" } else { "" }),
        Meaning::Uuid => "uuid".to_owned(),
        Meaning::Float16 => "float16".to_owned(),
        Meaning::Unordered(name) => name.to_owned(),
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
    let (meaning, physical) = (meaning(column), column.physical_type());
    // The old fields were compared as signed, which for bytes and unsigned numbers is not their order.
    let is_bytes = matches!(physical, Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY);
    if statistics.is_min_max_deprecated() && (is_bytes || meaning == Meaning::Unsigned) {
        return None;
    }
    Some((
        value(statistics.min_bytes_opt()?, physical, meaning)?,
        value(statistics.max_bytes_opt()?, physical, meaning)?,
    ))
}

fn value(bytes: &[u8], physical: Type, meaning: Meaning) -> Option<Value> {
    let float = |number: f64| Number::from_f64(number).map(Value::Number);
    match (physical, meaning) {
        (_, Meaning::Unordered(_)) | (Type::INT96, _) => None,
        _ if bytes.len() > MAX_BOUND_BYTES => None,
        (Type::BOOLEAN, _) => Some((*bytes.first()? != 0).into()),
        (Type::FLOAT, _) => float(f32::from_le_bytes(bytes.try_into().ok()?).into()),
        (Type::DOUBLE, _) => float(f64::from_le_bytes(bytes.try_into().ok()?)),
        (Type::INT32, Meaning::Unsigned) => Some(u32::from_le_bytes(bytes.try_into().ok()?).into()),
        (Type::INT64, Meaning::Unsigned) => Some(u64::from_le_bytes(bytes.try_into().ok()?).into()),
        (Type::INT32, _) => integer(i32::from_le_bytes(bytes.try_into().ok()?).into(), meaning),
        (Type::INT64, _) => integer(i64::from_le_bytes(bytes.try_into().ok()?), meaning),
        // A catalog cannot store U+0000, and with a stand-in the bound would be wrong.
        (_, Meaning::Text) => str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).map(Value::from),
        (_, Meaning::Decimal { scale }) => decimal(big_endian(bytes)?, scale),
        (_, Meaning::Float16) => float(float16(u16::from_le_bytes(bytes.try_into().ok()?))),
        (_, Meaning::Uuid) => {
            let digits = hex::encode(<[u8; 16]>::try_from(bytes).ok()?);
            Some([&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-").into())
        }
        _ => Some(hex::encode(bytes).into()),
    }
}

/// Times have a fixed width, so that they compare as text too.
fn integer(number: i64, meaning: Meaning) -> Option<Value> {
    let moment = |nanos_each: i128| {
        let moment = Timestamp::UNIX_EPOCH
            .checked_add(SignedDuration::try_from_nanos_i128(i128::from(number) * nanos_each)?)
            .ok()?;
        Some(Offset::UTC.to_datetime(moment)).filter(|moment| moment.year() > 0)
    };
    let in_unit = |digits: u8| Some((moment(10i128.pow(9 - u32::from(digits)))?, usize::from(digits)));
    match meaning {
        Meaning::Decimal { scale } => decimal(number.into(), scale),
        Meaning::Date => Some(moment(86_400_000_000_000)?.date().to_string().into()),
        Meaning::Time { digits } => {
            let (moment, digits) = in_unit(digits).filter(|(moment, _)| moment.date() == civil::date(1970, 1, 1))?;
            Some(format!("{:.digits$}", moment.time()).into())
        }
        Meaning::Timestamp { digits, is_utc } => {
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

fn float16(bits: u16) -> f64 {
    let (exponent, fraction) = (i32::from(bits >> 10 & 0x1f), f64::from(bits & 0x3ff));
    let size = match exponent {
        0 => fraction * 2f64.powi(-24),
        31 => f64::NAN,
        _ => (fraction + 1024.0) * 2f64.powi(exponent - 25),
    };
    if bits >> 15 == 1 { -size } else { size }
}
