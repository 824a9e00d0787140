use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::Refusal;

/// A time as people write it: with an offset, or as a date or a date and time on some zone's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Instant(Timestamp),
    Local(DateTime),
}

impl Moment {
    /// A local time that clocks skip is the end of the gap, and one that they repeat is the first time round.
    pub fn instant(self, zone: &TimeZone) -> Option<Timestamp> {
        match self {
            Self::Instant(instant) => Some(instant),
            Self::Local(local) => crate::cron::once(zone, local),
        }
    }

    pub(crate) fn local(self, zone: &TimeZone) -> DateTime {
        match self {
            Self::Instant(instant) => zone.to_datetime(instant),
            Self::Local(local) => local,
        }
    }
}

impl FromStr for Moment {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let moment = text.trim().parse().map(Self::Instant).or_else(|_| text.trim().parse().map(Self::Local));
        let in_range = |moment: &Self| (1..9999).contains(&moment.local(&TimeZone::UTC).year());
        moment.ok().filter(in_range).ok_or_else(|| {
            Refusal(format!(
                "{text:?} isn't a time: write it like 2027-03-28, 2027-03-28T06:00 or 2027-03-28T06:00:00Z"
            ))
        })
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Instant(instant) => instant.fmt(f),
            Self::Local(local) if local.time() == jiff::civil::Time::midnight() => local.date().fmt(f),
            Self::Local(local) => local.fmt(f),
        }
    }
}
