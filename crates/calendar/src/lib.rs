//! A rule and an instant give the next due time. Nothing here reads a clock.
//!
//! ```
//! use tidemill_calendar::Cadence;
//!
//! // Berlin's clocks skip from 02:00 to 03:00 on this day.
//! let nightly = Cadence::cron("30 2 * * *", Some("Europe/Berlin"))?;
//! let applied = "2027-03-27T12:00:00Z".parse()?;
//! assert_eq!(nightly.next(applied, applied), Some("2027-03-28T01:00:00Z".parse()?));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod blackout;
mod cadence;
mod clock_face;
mod cron;
mod duration;
mod fields;
mod moment;
mod repeat;

pub use blackout::Blackout;
pub use cadence::{Bounded, Cadence, Tally, just_before, zone};
pub use clock_face::{TimeOfDay, Weekday};
pub use cron::Cron;
pub use duration::Duration;
pub use moment::Moment;
pub use repeat::{Repeat, Step};

/// Why a rule was refused, as a sentence for its author.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal(pub String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}
