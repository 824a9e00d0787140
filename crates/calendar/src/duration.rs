use std::fmt;
use std::str::FromStr;

use jiff::{SignedDuration, Timestamp};

use crate::Refusal;

const SECOND: i128 = 1_000_000_000;
const LONGEST: i128 = 36_525 * 86_400 * SECOND;
const UNITS: [(&str, i128); 10] = [
    ("w", 604_800 * SECOND),
    ("d", 86_400 * SECOND),
    ("h", 3_600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ns", 1),
];

/// Elapsed time from zero to a hundred years, spelled as in Go (`1h30m`, `1.5h`) with `d` and `w` as well.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Duration(i64);

impl Duration {
    pub const ZERO: Self = Self(0);

    pub const fn seconds(count: u32) -> Self {
        Self(count as i64 * SECOND as i64)
    }

    pub const fn nanos(self) -> i64 {
        self.0
    }

    #[must_use]
    pub const fn doubled(self) -> Self {
        Self(self.0.saturating_mul(2))
    }

    /// The instant this long after `start`, or the end of time.
    pub fn after(self, start: Timestamp) -> Timestamp {
        start.checked_add(SignedDuration::from_nanos(self.0)).unwrap_or(Timestamp::MAX)
    }
}

impl From<Duration> for std::time::Duration {
    fn from(duration: Duration) -> Self {
        Self::from_nanos(duration.0.unsigned_abs())
    }
}

impl FromStr for Duration {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let refuse = |why: &str| Refusal(format!("{text:?} isn't a duration: {why}"));
        let malformed = || refuse("write a number and a unit (s, m, h, d or w), as in 90s, 15m or 1h30m");
        let mut rest = text.trim();
        if rest.starts_with('-') {
            return Err(refuse("it is negative"));
        }
        let mut total = 0;
        loop {
            let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
            let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).unwrap_or(rest.len()));
            let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
            let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit.trim()).ok_or_else(malformed)?;
            let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
            if number.len() > 20 {
                return Err(refuse("it has too many digits"));
            }
            let digits: i128 = [whole, fraction].concat().parse().map_err(|_| malformed())?;
            total += digits * scale / 10_i128.pow(fraction.len() as u32);
            if total > LONGEST {
                return Err(refuse("it is longer than a hundred years"));
            }
            rest = tail;
            if rest.is_empty() {
                return Ok(Self(total as i64));
            }
        }
    }
}

/// Prints in hours and below, since a day of elapsed time is not always a day on the calendar.
impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 {
            return f.write_str("0s");
        }
        let mut left = i128::from(self.0);
        for (name, scale) in &UNITS[2..] {
            if left >= *scale {
                write!(f, "{}{name}", left / scale)?;
                left %= scale;
            }
        }
        Ok(())
    }
}
