//! Days and weekly windows in which nothing is due.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use crate::cron::once;
use crate::{TimeOfDay, Weekday};

#[derive(Clone, Debug)]
pub struct Blackout {
    zone: TimeZone,
    /// Both ends included; sorted, and apart from each other.
    days: Vec<(Date, Date)>,
    windows: Vec<(Weekday, TimeOfDay, TimeOfDay)>,
}

impl Blackout {
    /// A window that does not end after its start ends on the next day.
    pub fn new(zone: TimeZone, mut days: Vec<(Date, Date)>, windows: Vec<(Weekday, TimeOfDay, TimeOfDay)>) -> Self {
        days.sort();
        days.dedup_by(|later, earlier| {
            let overlaps = later.0 <= earlier.1;
            earlier.1 = if overlaps { earlier.1.max(later.1) } else { earlier.1 };
            overlaps
        });
        Self { zone, days, windows }
    }

    /// The start and the end of the earliest span that ends after `time`. It holds its start, and not its end.
    pub fn first_ending_after(&self, time: Timestamp) -> Option<(Timestamp, Timestamp)> {
        let today = self.zone.to_datetime(time).date();
        let days = self.days[self.days.partition_point(|(_, last)| *last < today)..].iter().take(2);
        let days = days.filter_map(|(first, last)| Some(((*first).into(), last.tomorrow().ok()?.into())));
        let near = (-1..=8).filter_map(|offset: i64| today.checked_add(offset.days()).ok());
        let windows = near.flat_map(|date| {
            let on_this_day =
                move |(day, ..): &&(Weekday, _, _)| day.0 == date.weekday().to_sunday_zero_offset() as usize;
            self.windows.iter().filter(on_this_day).filter_map(move |(_, from, to)| {
                let (start, end) = (on(date, *from), on(date, *to));
                Some((start, if end > start { end } else { end.tomorrow().ok()? }))
            })
        });
        let instants = |(start, end)| once(&self.zone, start).zip(once(&self.zone, end));
        days.chain(windows).filter_map(instants).filter(|(start, end)| *end > time && end > start).min()
    }
}

fn on(date: Date, time: TimeOfDay) -> DateTime {
    date.at(time.hour as i8, time.minute as i8, 0, 0)
}
