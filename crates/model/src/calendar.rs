use jiff::civil::Date;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidemill_calendar::Blackout;

use crate::{Error, TimeOfDay, Weekday};

/// When the rules that name it under `except` are not due.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping of dates and windows")]
pub struct Calendar {
    /// The IANA zone of its dates and windows. Default: UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    /// Whole days: each a date, or `{ from, to }` with both included.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dates: Vec<Days>,
    /// Parts of each week.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub windows: Vec<Window>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a date such as 2027-12-25, or { from: DATE, to: DATE }")]
pub enum Days {
    One(#[schemars(with = "String")] Date),
    Range {
        #[schemars(with = "String")]
        from: Date,
        #[schemars(with = "String")]
        to: Date,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping of days, from and to")]
pub struct Window {
    /// The days on which it starts.
    pub days: Vec<Weekday>,
    /// Included.
    pub from: TimeOfDay,
    /// Excluded. If it is not after `from`, it is on the next day.
    pub to: TimeOfDay,
}

impl Calendar {
    /// An error comes with the field at fault.
    pub fn blackout(&self) -> Result<Blackout, (&'static str, Error)> {
        let zone = self.timezone.as_deref().map_or(Ok(TimeZone::UTC), tidemill_calendar::zone);
        let days = self.dates.iter().map(|days| match *days {
            Days::One(day) => Ok((day, day)),
            Days::Range { from, to } if from <= to => Ok((from, to)),
            Days::Range { from, to } => {
                Err(("dates", Error::invalid(format!("{from} is after {to}")).remedy("swap them")))
            }
        });
        let windows =
            self.windows.iter().flat_map(|window| window.days.iter().map(|day| (**day, *window.from, *window.to)));
        let windows: Vec<_> = windows.collect();
        if windows.len() > 200 {
            return Err(("windows", Error::invalid("they make more than 200 spans a week").remedy("join some")));
        }
        Ok(Blackout::new(
            zone.map_err(|refusal| ("timezone", refusal.into()))?,
            days.collect::<Result<_, _>>()?,
            windows,
        ))
    }
}
