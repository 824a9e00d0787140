//! A time of day and a day of the week, as the presets take them.

use std::fmt;
use std::str::FromStr;

use crate::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeOfDay {
    pub(crate) hour: u8,
    pub(crate) minute: u8,
}

impl FromStr for TimeOfDay {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let parts: Vec<_> = text.trim().split(':').collect();
        if let [hour, minute] | [hour, minute, "00"] = parts[..]
            && let (Ok(hour @ 0..24), Ok(number @ 0..60)) = (hour.parse(), minute.parse())
            && minute.len() == 2
        {
            return Ok(Self { hour, minute: number });
        }
        Err(Refusal(format!("{text:?} isn't a time of day: write hours and minutes from \"00:00\" to \"23:59\"")))
    }
}

impl fmt::Display for TimeOfDay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02}:{:02}", self.hour, self.minute)
    }
}

const DAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// Counted from Sunday, as in cron.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Weekday(pub(crate) usize);

impl FromStr for Weekday {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let typed = text.trim().to_ascii_lowercase();
        let day = DAYS.iter().position(|day| typed.len() >= 3 && day.to_ascii_lowercase().starts_with(&typed));
        day.map(Self).ok_or_else(|| Refusal(format!("{text:?} isn't a day of the week: write mon to sun")))
    }
}

impl fmt::Display for Weekday {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(DAYS[self.0])
    }
}
