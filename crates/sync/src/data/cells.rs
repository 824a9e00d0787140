use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, FixedSizeBinaryArray, ListArray, RecordBatch, StringArray,
};
use arrow_buffer::NullBuffer;
use arrow_schema::DataType;

use super::Value;

/// Reads the values of an array that has the Arrow type of some [`super::Kind`].
pub struct Cells<'a> {
    nulls: Option<&'a NullBuffer>,
    values: Values<'a>,
}

enum Values<'a> {
    Bool(&'a BooleanArray),
    Int16(&'a [i16]),
    Int32(&'a [i32]),
    Int64(&'a [i64]),
    Float32(&'a [f32]),
    Float64(&'a [f64]),
    Decimal(&'a [i128], u8),
    Text(&'a StringArray),
    Bytes(&'a BinaryArray),
    Uuid(&'a FixedSizeBinaryArray),
    Date(&'a [i32]),
    Time(&'a [i64]),
    Timestamp(&'a [i64]),
    TimestampTz(&'a [i64]),
    List(&'a ListArray),
}

impl<'a> Cells<'a> {
    pub fn new(array: &'a ArrayRef) -> Self {
        fn slice<T: ArrowPrimitiveType>(array: &ArrayRef) -> &[T::Native] {
            array.as_primitive::<T>().values()
        }
        let values = match array.data_type() {
            DataType::Boolean => Values::Bool(array.as_boolean()),
            DataType::Int16 => Values::Int16(slice::<Int16Type>(array)),
            DataType::Int32 => Values::Int32(slice::<Int32Type>(array)),
            DataType::Int64 => Values::Int64(slice::<Int64Type>(array)),
            DataType::Float32 => Values::Float32(slice::<Float32Type>(array)),
            DataType::Float64 => Values::Float64(slice::<Float64Type>(array)),
            DataType::Decimal128(_, scale) => Values::Decimal(slice::<Decimal128Type>(array), *scale as u8),
            DataType::Binary => Values::Bytes(array.as_binary()),
            DataType::FixedSizeBinary(_) => Values::Uuid(array.as_fixed_size_binary()),
            DataType::Date32 => Values::Date(slice::<Date32Type>(array)),
            DataType::Time64(_) => Values::Time(slice::<Time64MicrosecondType>(array)),
            DataType::Timestamp(_, None) => Values::Timestamp(slice::<TimestampMicrosecondType>(array)),
            DataType::Timestamp(_, Some(_)) => Values::TimestampTz(slice::<TimestampMicrosecondType>(array)),
            DataType::List(_) => Values::List(array.as_list()),
            _ => Values::Text(array.as_string()),
        };
        Self { nulls: array.nulls().filter(|nulls| nulls.null_count() > 0), values }
    }

    pub fn of(batch: &'a RecordBatch) -> Vec<Self> {
        batch.columns().iter().map(Self::new).collect()
    }

    // Inlined so that the caller's match on the value merges with this one.
    #[inline(always)]
    pub fn get(&self, row: usize) -> Option<Value<'a>> {
        if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
            return None;
        }
        Some(match self.values {
            Values::Bool(values) => Value::Bool(values.value(row)),
            Values::Int16(values) => Value::Int(values[row].into()),
            Values::Int32(values) => Value::Int(values[row].into()),
            Values::Int64(values) => Value::Int(values[row]),
            Values::Float32(values) => Value::Float32(values[row]),
            Values::Float64(values) => Value::Float64(values[row]),
            Values::Decimal(values, scale) => Value::Decimal(values[row], scale),
            Values::Text(values) => Value::Text(values.value(row).as_bytes()),
            Values::Bytes(values) => Value::Bytes(values.value(row)),
            Values::Uuid(values) => Value::Uuid(values.value(row)),
            Values::Date(values) => Value::Date(values[row]),
            Values::Time(values) => Value::Time(values[row]),
            Values::Timestamp(values) => Value::Timestamp(values[row]),
            Values::TimestampTz(values) => Value::TimestampTz(values[row]),
            Values::List(lists) => {
                let offsets = lists.value_offsets();
                Value::List(lists.values(), offsets[row] as usize, offsets[row + 1] as usize)
            }
        })
    }
}
