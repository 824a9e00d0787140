#![allow(clippy::unwrap_used)]

use jiff::{SignedDuration, Timestamp};
use tidemill_calendar::{Cadence, Duration};

fn at(minute: &str) -> Timestamp {
    format!("{minute}:00Z").parse().unwrap()
}

#[test]
fn cron_gives_these_times() {
    // An expression, an instant, and the due times that follow it, in UTC.
    let cases = [
        ("5/20 * * * *", "2027-01-04T10:05", "2027-01-04T10:25 2027-01-04T10:45 2027-01-04T11:05"),
        ("10-40/15 3 * * *", "2027-01-04T03:30", "2027-01-04T03:40 2027-01-05T03:10"),
        ("0 9 ? * fri,Sun", "2027-01-04T00:00", "2027-01-08T09:00 2027-01-10T09:00"),
        ("0 9 * * 5-7", "2027-01-09T10:00", "2027-01-10T09:00 2027-01-15T09:00"),
        ("0 0 L * *", "2028-01-31T00:00", "2028-02-29T00:00 2028-03-31T00:00"),
        ("0 0 LW * *", "2027-01-01T00:00", "2027-01-29T00:00 2027-02-26T00:00 2027-03-31T00:00"),
        ("0 0 * * 5L", "2027-01-01T00:00", "2027-01-29T00:00 2027-02-26T00:00"),
        ("0 0 * * TUE#3", "2027-01-01T00:00", "2027-01-19T00:00 2027-02-16T00:00"),
        ("0 0 13 * FRI", "2027-01-07T00:00", "2027-01-08T00:00 2027-01-13T00:00 2027-01-15T00:00"),
        ("0 0 29 2 *", "2096-03-01T00:00", "2104-02-29T00:00"),
        ("@WEEKLY", "2027-01-04T00:00", "2027-01-10T00:00"),
        ("@every 90m", "2027-01-04T00:07", "2027-01-04T01:37 2027-01-04T03:07"),
        // Clocks skip 02:00 to 03:00, then repeat it.
        ("TZ=Europe/Paris 15,45 2 * * *", "2027-03-27T12:00", "2027-03-28T01:00 2027-03-29T00:15"),
        ("TZ=Europe/Paris */30 2 * * *", "2027-03-27T12:00", "2027-03-29T00:00"),
        ("TZ=Europe/Paris 15 2 * * *", "2027-10-30T12:00", "2027-10-31T00:15 2027-11-01T01:15"),
        ("TZ=Europe/Paris 15 2 * * *", "2027-10-31T01:05", "2027-11-01T01:15"),
        ("TZ=Europe/Paris 15 * * * *", "2027-10-31T00:00", "2027-10-31T00:15 2027-10-31T01:15 2027-10-31T02:15"),
        // Samoa had no 30 December 2011.
        ("TZ=Pacific/Apia 0 12 * * *", "2011-12-29T23:00", "2011-12-30T10:00 2011-12-30T22:00"),
    ];
    for (cron, from, expected) in cases {
        let expected: Vec<_> = expected.split(' ').map(at).collect();
        let cadence = Cadence::cron(cron, None).unwrap();
        assert_eq!(cadence.series(at(from), at(from)).take(expected.len()).collect::<Vec<_>>(), expected, "{cron}");
    }
}

#[test]
fn intervals_are_multiples_since_1970() {
    let from = at("2027-01-04T10:20");
    for (every, expected) in [("20m", "2027-01-04T10:40"), ("1d", "2027-01-05T00:00"), ("1w", "2027-01-07T00:00")] {
        assert_eq!(Cadence::every(every.parse().unwrap()).unwrap().next(from, from), Some(at(expected)), "{every}");
    }
}

#[test]
fn a_series_ends_with_time_itself() {
    let late = at("9999-12-29T00:00");
    for cadence in [Cadence::cron("@yearly", None), Cadence::every("52w".parse().unwrap()), Ok(Cadence::Never)] {
        assert_eq!(cadence.unwrap().next(late, late), None);
    }
}

#[test]
fn refusals_say_why() {
    let cases = [
        ("0 24 * * *", None, "its hour is \"24\""),
        ("0 0 * * 8", None, "its day of week"),
        ("0 0 12 * * *", None, "it has 6"),
        ("0 0 31 4,6 *", None, "`never`"),
        ("@reboot", None, "isn't a cron macro"),
        ("@every 10ms", None, "the shortest is 1s"),
        ("@daily", Some("Berlin"), "isn't a time zone"),
        ("CRON_TZ=Asia/Tokyo @daily", Some("UTC"), "another zone"),
    ];
    for (cron, zone, why) in cases {
        let refusal = Cadence::cron(cron, zone).unwrap_err().0;
        assert!(refusal.contains(why), "{cron}: {refusal}");
    }
}

#[test]
fn durations_read_and_print() {
    for (text, printed) in [("90s", "1m30s"), ("1.5h", "1h30m"), ("1w1d", "192h"), ("1h 5m", "1h5m"), ("0s", "0s")] {
        assert_eq!(text.parse::<Duration>().unwrap().to_string(), printed);
    }
    for text in ["", "5", "m", "-1s", "1..2s", ".s", "1y", "1H", "9999999w", "99999999999999999999999999999999999999w"]
    {
        assert!(text.parse::<Duration>().is_err(), "{text:?}");
    }
}

#[test]
fn a_tally_agrees_with_stepping_through_the_series() {
    let mut random = fastrand::Rng::with_seed(7);
    let zones = ["UTC", "America/Havana", "Australia/Lord_Howe", "Europe/Dublin", "America/Santiago"];
    let crons = ["*/20 * * * *", "0,30 0-3 * * *", "5 */5 * * 1-5", "30 23 * * *", "0 0 L * SUN", "@every 7h"];
    for _ in 0..200 {
        let (cron, zone) = (random.choice(crons).unwrap(), random.choice(zones).unwrap());
        let cadence = Cadence::cron(cron, Some(zone)).unwrap();
        let from = at("2027-01-01T00:00") + SignedDuration::from_mins(random.i64(0..525_600));
        let until = from + SignedDuration::from_mins(random.i64(20_000..120_000));
        let times: Vec<_> = cadence.series(from, from).take_while(|due| *due <= until).collect();
        assert!(times.is_sorted_by(|a, b| a < b), "{cron} in {zone} from {from}");
        let tally = cadence.tally(times[0], times[0], until);
        assert_eq!(
            (tally.count, Some(&tally.last)),
            (times.len() as u64, times.last()),
            "{cron} in {zone} from {from}"
        );
    }
}
