use jiff::Timestamp;
use tidemill_model::Rule;

const APPLIED: Timestamp = Timestamp::constant(1_798_799_400, 0);

/// JSON without its braces, and with single quotes.
fn rule(fields: &str) -> Result<Rule, String> {
    serde_json::from_str(&format!("{{{}}}", fields.replace('\'', "\""))).map_err(|error| error.to_string())
}

#[test]
fn rules_give_these_times_and_count_them() {
    assert_eq!(APPLIED.to_string(), "2027-01-01T10:30:00Z");
    // The due times that follow the apply, in UTC; a dot says that no more do.
    for (fields, expected) in [
        ("'repeat': '90 minutes'", "01-01T12:00 01-01T13:30"),
        ("'repeat': '1 hour', 'start': '2026-06-01T00:45'", "01-01T10:45 01-01T11:45"),
        ("'repeat': '2 weeks', 'start': '2027-01-04'", "01-04T00:00 01-18T00:00 02-01T00:00"),
        (
            "'repeat': '1 month', 'start': '2027-01-31T08:00', 'timezone': 'Europe/Berlin'",
            "01-31T07:00 02-28T07:00 03-31T06:00",
        ),
        ("'repeat': '3 months', 'start': '1999-11-30'", "02-28T00:00 05-30T00:00"),
        ("'repeat': '1 day', 'start': '2027-03-28T02:30', 'timezone': 'Europe/Berlin'", "03-28T01:00 03-29T00:30"),
        (
            "'repeat': '1 day', 'start': '2027-10-30T02:30', 'timezone': 'Europe/Berlin'",
            "10-30T00:30 10-31T00:30 11-01T01:30",
        ),
        ("'repeat': '24 hours', 'start': '2027-03-27T12:00', 'timezone': 'Europe/Berlin'", "03-27T11:00 03-28T11:00"),
        ("'hourly': { 'minute': [50, 5] }, 'timezone': 'Asia/Kolkata'", "01-01T10:35 01-01T11:20 01-01T11:35"),
        ("'daily': { 'time': '6:00' }, 'timezone': 'Asia/Tokyo'", "01-01T21:00 01-02T21:00"),
        ("'weekly': { 'day': 'Sun', 'time': '01:00' }", "01-03T01:00 01-10T01:00"),
        ("'monthly': { 'day': 30, 'time': '23:00' }", "01-30T23:00 02-28T23:00 03-30T23:00"),
        ("'at': '2027-07-01T09:00', 'timezone': 'America/New_York'", "07-01T13:00 ."),
        ("'every': '1h', 'start': '2027-02-01', 'end': '2027-02-01T02:00'", "02-01T00:00 02-01T01:00 ."),
        ("'cron': '@every 7m', 'start': '2027-02-01T00:00:00Z'", "02-01T00:07 02-01T00:14"),
        ("'cron': 'CRON_TZ=Asia/Tokyo 0 0 * * *', 'end': '2027-01-03'", "01-01T15:00 ."),
    ] {
        let (rule, (expected, ends)) =
            (rule(fields).unwrap(), expected.strip_suffix(" .").map_or((expected, false), |it| (it, true)));
        let expected: Vec<Timestamp> =
            expected.split(' ').map(|time| format!("2027-{time}Z").parse().unwrap()).collect();
        let cadence = rule.cadence().unwrap();
        let found: Vec<_> = cadence.series(APPLIED, APPLIED).take(expected.len() + usize::from(ends)).collect();
        assert_eq!(found, expected, "{fields}");
        let tally = cadence.tally(APPLIED, found[0], if ends { Timestamp::MAX } else { found[found.len() - 1] });
        assert_eq!((tally.count, Some(&tally.last)), (found.len() as u64, found.last()), "{fields}");
        assert_eq!(serde_json::from_value::<Rule>(serde_json::to_value(&rule).unwrap()).unwrap(), rule);
    }
}

#[test]
fn mistakes_are_named() {
    for (fields, expected) in [
        ("'repeat': '0 days'", "whole number from 1"),
        ("'repeat': '1 year'", "minutes, hours, days, weeks or months"),
        ("'hourly': { 'minute': 60 }", "0 to 59"),
        ("'hourly': { 'minute': [] }", "0 to 59"),
        ("'daily': { 'time': '24:00' }", "time of day"),
        ("'weekly': { 'day': 's', 'time': '01:00' }", "day of the week"),
        ("'monthly': { 'day': 32, 'time': '01:00' }", "1 to 31"),
        ("'at': 'tomorrow'", "isn't a time"),
        ("'at': '2027-02-01', 'end': '2027-02-01'", "between"),
        ("'every': '1h', 'start': '2027-02-01', 'end': '2027-01-01'", "after `start`"),
        ("'daily': { 'time': '01:00' }, 'at': '2027-02-01'", "both `daily` and `at`"),
    ] {
        let error = rule(fields).and_then(|rule| rule.cadence().map_err(|(_, error)| error.message)).unwrap_err();
        assert!(error.contains(expected), "{fields}: {error}");
    }
}

#[test]
fn a_rule_reads_as_words() {
    let monthly = rule("'monthly': { 'day': 31, 'time': '23:00' }, 'start': '2027-01-01', 'timezone': 'Europe/Oslo'");
    assert_eq!(monthly.unwrap().to_string(), "monthly on day 31 (or the last) at 23:00 from 2027-01-01 in Europe/Oslo");
}
