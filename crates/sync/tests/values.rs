//! Every value's text form reads back as that value, and text that would lose something is not read at all.

use fastrand::Rng;
use tidemill_sync::data::{Kind, Value};

fn read(text: &str, kind: &Kind) -> Option<String> {
    Value::parse(text.as_bytes(), kind, &mut Vec::new()).map(|value| format!("{value:?}"))
}

#[test]
fn any_value_comes_back_from_its_text() {
    const DAY: i64 = 86_400_000_000;
    let mut random = Rng::with_seed(1);
    for _ in 0..20_000 {
        let (bytes, scale) = (random.u128(..).to_be_bytes(), random.u8(..=38));
        let digits = random.i128(1 - 10_i128.pow(38)..10_i128.pow(38)) >> random.u8(..127);
        let micros = random.i64(-2_440_588 * DAY..106_000_000 * DAY) >> random.u8(..20);
        for (value, kind) in [
            (Value::Int(random.i64(..) >> random.u8(..63)), Kind::Int64),
            (Value::Float32(f32::from_bits(random.u32(..))), Kind::Float32),
            (Value::Float64(f64::from_bits(random.u64(..))), Kind::Float64),
            (Value::Decimal(digits, scale), Kind::Decimal { precision: 38, scale }),
            (Value::Bytes(&bytes[..random.usize(..16)]), Kind::Bytes),
            (Value::Uuid(&bytes), Kind::Uuid),
            (Value::Date(random.i32(-2_440_588..2_145_042_905) >> random.u8(..20)), Kind::Date),
            (Value::Time(random.i64(0..=DAY)), Kind::Time),
            (Value::Timestamp(micros), Kind::Timestamp),
            (Value::TimestampTz(micros), Kind::TimestampTz),
        ] {
            assert_eq!(read(&value.to_string(), &kind), Some(format!("{value:?}")), "{value}");
        }
    }
}

#[test]
fn text_that_would_lose_something_is_refused() {
    let money = Kind::Decimal { precision: 5, scale: 2 };
    for (text, kind) in [
        ("9223372036854775808", Kind::Int64),
        ("007", Kind::Int64),
        ("1.5", Kind::Int64),
        ("9007199254740993", Kind::Float64),
        ("1e400", Kind::Float64),
        ("16777217", Kind::Float32),
        ("1.234", money.clone()),
        ("1000.00", money),
        ("2027-02-29", Kind::Date),
        ("2027-03-01 10:00:00", Kind::Date),
        ("2027-03-01 10:00:00.1234567", Kind::Timestamp),
        ("2027-03-01 10:00:00+01", Kind::Timestamp),
        ("2027-03-01 10:00:00", Kind::TimestampTz),
        ("\\x123", Kind::Bytes),
    ] {
        assert_eq!(read(text, &kind), None, "{text} as {kind}");
    }
}

#[test]
fn no_text_causes_a_panic() {
    let mut random = Rng::with_seed(2);
    let parts =
        ["0", "9", "99999999999", "-", "+", ".", "e", ":", " ", "T", "Z", " BC", "2027-03-01", "24:00:00", "é", "\\x"];
    let kinds =
        [Kind::Int64, Kind::Float64, Kind::decimal(38, 10), Kind::Numeric, Kind::Date, Kind::Time, Kind::TimestampTz];
    let texts =
        (0..50_000).map(|_| (0..random.usize(..7)).map(|_| parts[random.usize(..parts.len())]).collect::<String>());
    let accepted: usize = texts.map(|text| kinds.iter().filter_map(|kind| read(&text, kind)).count()).sum();
    assert!(accepted > 1000);
}
