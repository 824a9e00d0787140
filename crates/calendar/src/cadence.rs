use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::{Cron, Duration, Refusal};

const MACROS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

/// The "when" of a rule: a strictly increasing series of due times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cadence {
    Never,
    /// Each multiple of the interval since 1970.
    Every(Duration),
    /// Each multiple of the interval after the rule's anchor.
    Anchored(Duration),
    Cron(Box<Cron>),
}

/// A run of consecutive due times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally {
    pub count: u64,
    pub last: Timestamp,
}

impl Cadence {
    pub fn every(interval: Duration) -> Result<Self, Refusal> {
        at_least_a_second(interval).map(Self::Every)
    }

    /// Five fields, a macro or `never`, after an optional `CRON_TZ=Zone`.
    pub fn cron(text: &str, timezone: Option<&str>) -> Result<Self, Refusal> {
        let trimmed = text.trim();
        let (prefixed, body) = match trimmed.strip_prefix("CRON_TZ=").or_else(|| trimmed.strip_prefix("TZ=")) {
            Some(rest) => {
                let (name, body) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
                (Some(zone(name)?), body.trim())
            }
            None => (None, trimmed),
        };
        let zone = match (prefixed, timezone.map(zone).transpose()?) {
            (Some(one), Some(other)) if one.iana_name() != other.iana_name() => {
                let timezone = timezone.unwrap_or_default();
                return Err(Refusal(format!("{text:?} names another zone than timezone {timezone:?}; keep one")));
            }
            (one, other) => one.or(other).unwrap_or(TimeZone::UTC),
        };
        let lower = body.to_ascii_lowercase();
        if lower == "never" || lower == "@never" {
            return Ok(Self::Never);
        }
        if let Some(interval) = lower.strip_prefix("@every") {
            return at_least_a_second(interval.trim().parse()?).map(Self::Anchored);
        }
        let fields = match MACROS.iter().find(|(name, _)| *name == lower) {
            Some((_, fields)) => fields,
            None if body.starts_with('@') => {
                let known = MACROS.map(|(name, _)| name).join(", ");
                return Err(Refusal(format!("{text:?} isn't a cron macro; there are {known}, @every and @never")));
            }
            None => body,
        };
        Ok(Self::Cron(Box::new(Cron::parse(fields, zone, text)?)))
    }

    /// The first due time strictly after `after`. `anchor` is when the rule took effect.
    pub fn next(&self, anchor: Timestamp, after: Timestamp) -> Option<Timestamp> {
        let multiple = |origin: Timestamp, interval: Duration, after: Timestamp| {
            let (origin, step) = (origin.as_nanosecond(), i128::from(interval.nanos()));
            instant(origin + ((after.as_nanosecond() - origin).div_euclid(step) + 1) * step)
        };
        match self {
            Self::Never => None,
            Self::Every(interval) => multiple(Timestamp::UNIX_EPOCH, *interval, after),
            Self::Anchored(interval) => multiple(anchor, *interval, after.max(anchor)),
            Self::Cron(cron) => cron.next(after),
        }
    }

    /// The due times strictly after `after`, in order.
    pub fn series(&self, anchor: Timestamp, after: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next(anchor, after), move |due| self.next(anchor, *due))
    }

    /// Counts from the due time `first` to `until`, both included, in at most about one step a day.
    pub fn tally(&self, first: Timestamp, until: Timestamp) -> Tally {
        match self {
            Self::Never => Tally { count: 1, last: first },
            Self::Every(interval) | Self::Anchored(interval) => {
                let step = i128::from(interval.nanos());
                let further = ((until.as_nanosecond() - first.as_nanosecond()) / step).max(0);
                let last = instant(first.as_nanosecond() + further * step).unwrap_or(first);
                Tally { count: further as u64 + 1, last }
            }
            Self::Cron(cron) => cron.tally(first, until),
        }
    }

    pub fn zone(&self) -> TimeZone {
        match self {
            Self::Cron(cron) => cron.zone().clone(),
            _ => TimeZone::UTC,
        }
    }
}

/// Looks a zone up in the database that is built in, so that the host's files never matter.
pub fn zone(name: &str) -> Result<TimeZone, Refusal> {
    let unknown = || Refusal(format!("{name:?} isn't a time zone; use an IANA name such as Europe/Berlin or UTC"));
    TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(unknown)
}

fn instant(nanos: i128) -> Option<Timestamp> {
    (nanos <= Timestamp::MAX.as_nanosecond()).then(|| Timestamp::from_nanosecond(nanos).ok())?
}

fn at_least_a_second(interval: Duration) -> Result<Duration, Refusal> {
    if interval < Duration::seconds(1) {
        return Err(Refusal(format!("{interval} is too short an interval; the shortest is 1s")));
    }
    Ok(interval)
}
