//! Numbers to and from text. Reading refuses whatever would not be the same number, or looks like a code (`007`, `1E5`).

use std::fmt::LowerExp;
use std::str::FromStr;

use super::NAN;

/// A decimal number as written: `whole.fraction × 10^exponent`.
#[derive(Clone, Copy)]
pub struct Digits<'a> {
    pub negative: bool,
    pub whole: &'a [u8],
    pub fraction: &'a [u8],
    pub exponent: i32,
}

impl<'a> Digits<'a> {
    #[inline]
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let split_digits = |text: &'a [u8]| text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let (whole, rest) = split_digits(text.trim_prefix(b"-"));
        let (fraction, rest) = match rest {
            [b'.', rest @ ..] => Some(split_digits(rest)).filter(|(fraction, _)| !fraction.is_empty())?,
            _ => (&[][..], rest),
        };
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', exponent @ ..] if !fraction.is_empty() || matches!(exponent, [b'+' | b'-', ..]) => {
                str::from_utf8(exponent).ok()?.parse().ok().filter(|exponent: &i32| exponent.unsigned_abs() <= 400)?
            }
            _ => return None,
        };
        let plain = matches!(whole, [_] | [b'1'..=b'9', ..]);
        plain.then_some(Self { negative: text.starts_with(b"-"), whole, fraction, exponent })
    }

    /// Every digit, as a number from 0 to 9.
    pub fn all(self) -> impl DoubleEndedIterator<Item = u8> + Clone {
        self.whole.iter().chain(self.fraction).map(|digit| digit - b'0')
    }

    /// How many digits follow the point once the exponent is applied. Negative if zeros are implied before it.
    pub fn scale(self) -> i64 {
        self.fraction.len() as i64 - i64::from(self.exponent)
    }

    /// Like [`Self::scale`], less trailing zeros.
    pub fn needed_scale(self) -> i64 {
        self.scale() - self.all().rev().take_while(|digit| *digit == 0).count() as i64
    }

    fn significant(self) -> impl Iterator<Item = u8> {
        let trailing_zeros = (self.scale() - self.needed_scale()) as usize;
        self.all().take(self.whole.len() + self.fraction.len() - trailing_zeros).skip_while(|digit| *digit == 0)
    }

    fn equals(self, other: &str) -> bool {
        Digits::parse(other.as_bytes()).is_some_and(|other| self.significant().eq(other.significant()))
    }
}

pub(super) fn is_special(text: &[u8]) -> bool {
    matches!(text, b"NaN" | b"Infinity" | b"-Infinity")
}

#[inline]
pub(super) fn parse_int(text: &[u8]) -> Option<i64> {
    if let [b'1'..=b'9', ..] = text
        && text.len() <= 18
        && text.iter().all(u8::is_ascii_digit)
    {
        return Some(text.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0')));
    }
    parse_decimal(text, 19, 0)?.try_into().ok()
}

#[inline]
pub(super) fn parse_decimal(text: &[u8], precision: u8, scale: u8) -> Option<i128> {
    let Some(digits) = Digits::parse(text) else { return (text == b"NaN").then_some(NAN) };
    let missing = i64::from(scale) - digits.scale();
    if missing < 0 && digits.needed_scale() > i64::from(scale) {
        return None;
    }
    let kept = (digits.whole.len() + digits.fraction.len()).saturating_sub((-missing).max(0) as usize);
    let number = match kept {
        ..=18 => digits.all().take(kept).fold(0, |number, digit| number * 10 + i64::from(digit)).into(),
        _ => digits
            .all()
            .take(kept)
            .try_fold(0_i128, |number, digit| number.checked_mul(10)?.checked_add(digit.into()))?,
    };
    let number = if missing > 0 { number.checked_mul(*POWERS.get(missing as usize)?)? } else { number };
    (number < POWERS[usize::from(precision)]).then_some(if digits.negative { -number } else { number })
}

const POWERS: [i128; 39] = {
    let (mut powers, mut at) = ([1; 39], 1);
    while at < 39 {
        powers[at] = powers[at - 1] * 10;
        at += 1;
    }
    powers
};

#[inline]
pub(super) fn parse_float<F: FromStr + LowerExp + zmij::Float>(text: &[u8]) -> Option<F> {
    let number: F = str::from_utf8(text).ok()?.parse().ok()?;
    let Some(digits) = Digits::parse(text) else { return is_special(text).then_some(number) };
    let always_exact = if size_of::<F>() == 8 { f64::DIGITS } else { f32::DIGITS } as usize;
    if digits.exponent == 0 && digits.whole.len() + digits.fraction.len() <= always_exact {
        return Some(number);
    }
    let mut buffer = zmij::Buffer::new();
    let shortest = buffer.format(number);
    // Some programs print more digits than a float needs. Those still name exactly one.
    let padded = || format!("{number:.*e}", digits.significant().count().clamp(2, 18) - 1);
    (shortest.as_bytes() == text || digits.equals(shortest) || digits.equals(&padded())).then_some(number)
}

pub(super) fn write_float(shortest: &str, out: &mut Vec<u8>) {
    match shortest.split_once('e') {
        Some((digits, exponent)) if !exponent.starts_with(['+', '-']) => {
            out.extend([digits, "e+", exponent].concat().bytes())
        }
        _ if shortest.ends_with("inf") => out.extend(shortest.replace("inf", "Infinity").bytes()),
        _ => out.extend_from_slice(shortest.as_bytes()),
    }
}

pub(super) fn write_decimal(number: i128, scale: u8, out: &mut Vec<u8>) {
    if number == NAN {
        return out.extend_from_slice(b"NaN");
    }
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(number.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(number.unsigned_abs()),
    };
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale.into()));
    out.extend((number < 0).then_some(b'-'));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + usize::from(scale) - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

#[inline]
pub(super) fn has_at_most(number: i128, digits: u8) -> bool {
    number.unsigned_abs() < POWERS[usize::from(digits)].unsigned_abs() || number == NAN
}
