//! Joda-Time's patterns, such as `yyyy-MM-dd'T'HH:mm`. Names are English.

use jiff::ZonedDateTime;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::{Fault, dates, fail};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const DAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

#[derive(Clone, Copy)]
enum Piece {
    Literal(char),
    /// A letter, and how often it is repeated.
    Field(char, usize),
}

fn pieces(pattern: &str) -> Result<Vec<Piece>, Fault> {
    let (mut pieces, mut characters, mut is_quoted) = (Vec::new(), pattern.chars().peekable(), false);
    while let Some(character) = characters.next() {
        match character {
            '\'' if characters.next_if_eq(&'\'').is_some() => pieces.push(Piece::Literal('\'')),
            '\'' => is_quoted = !is_quoted,
            letter if letter.is_ascii_alphabetic() && !is_quoted => {
                pieces.push(Piece::Field(letter, 1 + std::iter::from_fn(|| characters.next_if_eq(&letter)).count()));
            }
            other => pieces.push(Piece::Literal(other)),
        }
    }
    if is_quoted { fail("its pattern has no closing quote") } else { Ok(pieces) }
}

fn unknown<T>(letter: char) -> Result<T, Fault> {
    fail(format!("its pattern can't have {letter} here; put plain letters in quotes, as in \\'T\\'"))
}

pub(crate) fn write(time: &ZonedDateTime, pattern: &str) -> Result<String, Fault> {
    let (week, hour) = (time.date().iso_week_date(), i16::from(time.hour()));
    let text = |piece| {
        let (letter, width) = match piece {
            Piece::Literal(character) => return Ok(character.to_string()),
            Piece::Field(letter, width) => (letter, width),
        };
        let name = |name: &str| Ok(name[..if width < 4 { 3 } else { name.len() }].into());
        let year = |year: i16| if width == 2 { year.rem_euclid(100) } else { year };
        let number = match (letter, width) {
            ('M', 3..) => return name(MONTHS[time.month() as usize - 1]),
            ('E', _) => return name(DAYS[time.weekday().to_monday_zero_offset() as usize]),
            ('a', _) => return Ok(if hour < 12 { "AM" } else { "PM" }.into()),
            ('S', _) => {
                return Ok(format!("{:09}", time.subsec_nanosecond())
                    .chars()
                    .chain(['0'].into_iter().cycle())
                    .take(width)
                    .collect());
            }
            ('Z', _) => return Ok(time.strftime(["%z", "%:z", "%:Q"][width.min(3) - 1]).to_string()),
            ('z', _) => return Ok(time.strftime("%Z").to_string()),
            ('y' | 'Y', _) => year(time.year()),
            ('x', _) => year(week.year()),
            ('w', _) => week.week().into(),
            ('e', _) => time.weekday().to_monday_one_offset().into(),
            ('M', _) => time.month().into(),
            ('d', _) => time.day().into(),
            ('D', _) => time.day_of_year(),
            ('H', _) => hour,
            ('k', _) => (hour + 23) % 24 + 1,
            ('K', _) => hour % 12,
            ('h', _) => (hour + 11) % 12 + 1,
            ('m', _) => time.minute().into(),
            ('s', _) => time.second().into(),
            _ => return unknown(letter),
        };
        Ok(format!("{number:0width$}", width = width.min(64)))
    };
    pieces(pattern)?.into_iter().map(text).collect()
}

/// What the pattern leaves out is that of 1970-01-01T00:00 in `zone`.
pub(crate) fn read(text: &str, pattern: &str, zone: &TimeZone) -> Result<ZonedDateTime, Fault> {
    let mismatch = || Fault(format!("{text:?} doesn't fit the pattern {pattern:?}"));
    let (mut rest, mut zone, pieces) = (text, zone.clone(), pieces(pattern)?);
    let [mut year, mut month, mut day, mut hour, mut minute, mut second, mut nanos, mut half] =
        [1970, 1, 1, 0, 0, 0, 0, 0];
    for (at, piece) in pieces.iter().enumerate() {
        let rest = &mut rest;
        // With no sign between two numbers, only their widths part them.
        let is_tight = matches!(pieces.get(at + 1), Some(&Piece::Field(next, width)) if "yYdHhmsS".contains(next) || next == 'M' && width < 3);
        let mut number = |width: usize| digits(rest, if is_tight { width } else { 9 }).ok_or_else(mismatch);
        match *piece {
            Piece::Field('y' | 'Y', width) => {
                year = number(width).map(|(year, count)| if width == 2 && count == 2 { 2000 + year } else { year })?
            }
            Piece::Field('M', width @ ..3) => month = number(width)?.0,
            Piece::Field('d', width) => day = number(width)?.0,
            Piece::Field('H', width) => hour = number(width)?.0,
            Piece::Field('h', width) => {
                hour = Some(number(width)?.0).filter(|hour| (1..=12).contains(hour)).ok_or_else(mismatch)? % 12
            }
            Piece::Field('m', width) => minute = number(width)?.0,
            Piece::Field('s', width) => second = number(width)?.0,
            Piece::Field('S', width) => {
                nanos = number(width).map(|(fraction, count)| fraction * 10_i32.pow(9 - count as u32))?
            }
            Piece::Field('M', _) => month = name(rest, &MONTHS).ok_or_else(mismatch)? + 1,
            Piece::Field('E', _) => _ = name(rest, &DAYS).ok_or_else(mismatch)?,
            Piece::Field('a', _) => half = name(rest, &["AM", "PM"]).ok_or_else(mismatch)?,
            Piece::Field('Z', _) => {
                let (name, after) = rest.split_at(rest.find([' ', ']', ')']).unwrap_or(rest.len()));
                (zone, *rest) = (dates::zone(name)?, after);
            }
            Piece::Field(letter, _) => return unknown(letter),
            Piece::Literal(character) => *rest = rest.strip_prefix(character).ok_or_else(mismatch)?,
        }
    }
    let small = |number: i32| i8::try_from(number).map_err(|_| mismatch());
    let year = i16::try_from(year).ok().filter(|_| rest.is_empty()).ok_or_else(mismatch)?;
    let hour = if hour < 12 { hour + 12 * half } else { hour };
    Ok(DateTime::new(year, small(month)?, small(day)?, small(hour)?, small(minute)?, small(second)?, nanos)?
        .to_zoned_datetime(zone)?)
}

/// Takes up to `most` digits, and gives their number and their count.
fn digits(rest: &mut &str, most: usize) -> Option<(i32, usize)> {
    let (digits, after) = rest.split_at(rest.bytes().take(most.min(9)).take_while(u8::is_ascii_digit).count());
    *rest = after;
    Some((digits.parse().ok()?, digits.len()))
}

/// Takes one of `names`, whole or as its first three letters, and gives its place.
fn name(rest: &mut &str, names: &[&str]) -> Option<i32> {
    let spellings = names.iter().zip(0..).flat_map(|(name, at)| [(*name, at), (&name[..name.len().min(3)], at)]);
    let mut found =
        spellings.filter(|(name, _)| rest.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name)));
    let (name, at) = found.next()?;
    *rest = &rest[name.len()..];
    Some(at)
}
