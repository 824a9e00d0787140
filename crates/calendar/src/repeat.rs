//! `repeat`: a step that is counted from an origin, in elapsed time or on the calendar.

use std::fmt;
use std::str::FromStr;

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

use crate::cron::once;
use crate::{Moment, Refusal};

const UNITS: [(&str, Unit); 5] =
    [("minute", Unit::Minute), ("hour", Unit::Hour), ("day", Unit::Day), ("week", Unit::Week), ("month", Unit::Month)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Unit {
    Minute,
    Hour,
    Day,
    Week,
    Month,
}

/// So many minutes, hours, days, weeks or months.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    count: u32,
    unit: Unit,
}

impl FromStr for Step {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let lower = text.trim().to_ascii_lowercase();
        let (count, unit) = lower.split_at(lower.find(|c: char| !c.is_ascii_digit()).unwrap_or(lower.len()));
        let unit = unit.trim_start();
        let unit = UNITS.iter().find(|(name, _)| *name == unit.trim_suffix('s'));
        match (count.parse(), unit) {
            (Ok(count @ 1..=1_000_000), Some(&(_, unit))) => Ok(Self { count, unit }),
            _ => Err(Refusal(format!(
                "{text:?} isn't a step: write a whole number from 1 and minutes, hours, days, weeks or months"
            ))),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = UNITS.iter().find(|(_, unit)| *unit == self.unit).map_or("", |(name, _)| name);
        write!(f, "{} {unit}{}", self.count, if self.count == 1 { "" } else { "s" })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repeat {
    pub(crate) step: Step,
    pub(crate) zone: TimeZone,
    /// The first due time. With none, it is counted from the rule's anchor, which is not due itself.
    pub(crate) origin: Option<Moment>,
}

impl Repeat {
    /// The length of a step, if it is elapsed time.
    pub(crate) fn seconds(&self) -> Option<i64> {
        match self.step.unit {
            Unit::Minute => Some(i64::from(self.step.count) * 60),
            Unit::Hour => Some(i64::from(self.step.count) * 3600),
            Unit::Day | Unit::Week | Unit::Month => None,
        }
    }

    pub(crate) fn next(&self, anchor: Timestamp, after: Timestamp) -> Option<Timestamp> {
        let origin = self.origin.unwrap_or(Moment::Instant(anchor));
        let (first, count) = (origin.instant(&self.zone)?, i64::from(self.step.count));
        // Each is counted from the origin, so that 31 January gives 28 February and then 31 March.
        let nth = |nth: i64| {
            let span = match (self.seconds(), self.step.unit) {
                _ if nth == 0 => return Some(first),
                (Some(seconds), _) => return first.checked_add(jiff::SignedDuration::from_secs(seconds * nth)).ok(),
                (None, Unit::Month) => Span::new().try_months(count * nth),
                (None, Unit::Week) => Span::new().try_weeks(count * nth),
                (None, _) => Span::new().try_days(count * nth),
            };
            once(&self.zone, origin.local(&self.zone).checked_add(span.ok()?).ok()?)
        };
        let (from, to) = (origin.local(&self.zone), self.zone.to_datetime(after));
        let elapsed = after.duration_since(first).as_secs();
        let passed = match (self.seconds(), self.step.unit) {
            (Some(seconds), _) => elapsed / seconds,
            (None, Unit::Month) => {
                ((i64::from(to.year()) - i64::from(from.year())) * 12 + i64::from(to.month() - from.month())) / count
            }
            (None, unit) => elapsed / (count * if unit == Unit::Week { 7 * 86_400 } else { 86_400 }),
        };
        ((passed - 2).max(i64::from(self.origin.is_none()))..).map_while(nth).find(|due| *due > after)
    }
}
