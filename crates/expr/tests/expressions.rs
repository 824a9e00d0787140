use tidemill_expr::{Expression, Fault, Value};

/// On the morning after Berlin's clocks went forward.
fn evaluate(text: &str) -> Result<String, Fault> {
    let variable = |name: &str| match name {
        "n" => Some(Value::Integer(7)),
        "none" => Some(Value::Null),
        _ => None,
    };
    let now = "2027-03-28T09:05:03.25+02:00[Europe/Berlin]".parse()?;
    Ok(text.parse::<Expression>()?.evaluate(&now, &variable)?.to_string())
}

#[test]
fn expressions_give_these_values() {
    for (text, expected) in [
        ("1 + 2 * 3 - -$n / 2 % 2", "8"),
        ("7 / 2.0", "3.5"),
        ("(int)'-3.9' + (long)2.9 + 1L", "0"),
        ("(chararray)(double)${n}", "7.0"),
        ("not 1 == 2 and 'a' < 'b' or 1 / 0 == 1", "true"),
        ("$none + 1 IS NULL AND $n is not null", "true"),
        ("$none > 1 OR false", ""),
        ("COALESCE($none, 'b', 'c')", "b"),
        ("CASE $n WHEN 1 THEN 'one' WHEN 7 THEN 'seven' END", "seven"),
        ("$n > 9 ? 'big' : $n > 5 ? 'middling' : 'small'", "middling"),
        (r"CONCAT(UPPER('é'), TRIM(' it\'s '), SUBSTRING('añob', 1, 99))", "Éit'sñob"),
        (r"REPLACE('2027-03-28', '(\\d+)-(\\d+)-.*', '$2x\\$$1')", "03x$2027"),
        ("SubtractDuration(CurrentTime(), ' P1D ')", "2027-03-27T09:05:03.25+01:00"),
        ("SubtractDuration(CurrentTime(), 'PT24H')", "2027-03-27T08:05:03.25+01:00"),
        ("AddDuration(ToDate('2028-01-31T00:00Z'), 'P1M-1DT0.5S')", "2028-02-28T00:00:00.5Z"),
        ("ToDate('2027-01-05')", "2027-01-05T00:00:00+01:00"),
        ("ToDate(0)", "1970-01-01T01:00:00+01:00"),
        ("ToDate('20270105', 'yyyyMMdd', 'Asia/Tokyo')", "2027-01-05T00:00:00+09:00"),
        ("ToDate('Tue, 5 JAN 27 12:30 am -0500', 'E, d MMM yy h:mm a Z')", "2027-01-05T00:30:00-05:00"),
        ("ToString(CurrentTime(), 'EEEE d MMMM yy, h:mm:ss.SSS a ZZ')", "Sunday 28 March 27, 9:05:03.250 AM +02:00"),
        (r"ToString(ToDate('2027-01-01'), 'xxxx-\'W\'ww-e DDD kk ZZZ')", "2026-W53-5 001 24 Europe/Berlin"),
        ("MonthsBetween(ToDate('2027-02-28'), ToDate('2027-01-31'))", "1"),
        ("MonthsBetween(ToDate('2027-01-02'), ToDate('2027-03-01'))", "-1"),
        ("YearsBetween(CurrentTime(), ToDate('2000-03-29'))", "26"),
        ("DaysBetween(ToDate('2027-03-29'), ToDate('2027-03-28'))", "0"),
        ("HoursBetween(ToDate('2027-03-28'), CurrentTime())", "-8"),
        ("GetHour(CurrentTime()) * 100 + GetMinute(CurrentTime())", "905"),
        ("ToUnixTime(ToDate('1970-01-02T00:00:00Z'))", "86400"),
    ] {
        assert_eq!(evaluate(text).as_deref(), Ok(expected), "{text}");
    }
}

#[test]
fn mistakes_are_found_without_evaluating() {
    for (text, expected) in [
        ("1 + Tomorow()", "at character 5: there is no function Tomorow"),
        ("true ? 1 : GetYear('2027')", "argument 1 of GetYear: expected a datetime, and found text; ToDate"),
        ("UPPER()", "takes 1 argument, and has 0"),
        ("'a' + 'b'", "CONCAT joins"),
        ("CASE WHEN true THEN 1 ELSE 'a' END", "expected a number"),
        ("$a = 1", "write =="),
        ("\"a\"", "single quotes"),
        ("'é", "no closing quote"),
        ("(1", "at character 3: expected )"),
        ("eu", "single quotes"),
        ("", "expected a value"),
        (&"(".repeat(5000), "64 levels"),
        (&["1"; 5000].join("+"), "64 levels"),
        (&"NOT ".repeat(4000), "64 levels"),
    ] {
        let fault = text.parse::<Expression>().unwrap_err().0;
        assert!(fault.contains(expected), "{text}: {fault}");
    }
}

#[test]
fn what_cannot_be_computed_is_an_error() {
    let squared = (0..6).fold("'aaaaaaaa'".to_owned(), |inner, _| format!("REPLACE({inner}, '', 'aaaaaaaa')"));
    for (text, expected) in [
        ("1 / 0", "1 / 0"),
        ("(int)3000000000", "cast to int"),
        ("UPPER($n)", "expected text"),
        ("$other", "no variable $other"),
        ("AddDuration(CurrentTime(), '1 day')", "ISO 8601 period"),
        ("AddDuration(CurrentTime(), 'P9999Y')", "AddDuration"),
        ("ToDate('2027-02-30', 'yyyy-MM-dd')", "ToDate"),
        ("ToString(CurrentTime(), 'yyyyTHH')", "can't have T"),
        (&squared, "64 KiB"),
    ] {
        let fault = evaluate(text).unwrap_err().0;
        assert!(fault.contains(expected), "{text}: {fault}");
    }
}

#[test]
fn no_text_causes_a_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut soup = |parts: &str| {
        let parts: Vec<_> = parts.split('|').collect();
        (0..random.usize(..6)).map(|_| parts[random.usize(..parts.len())]).collect::<String>()
    };
    let mut values = 0;
    for _ in 0..20_000 {
        let (date, pattern) = (soup("0|12|99999999999|-|é|Jan|pm|Z|+01:00"), soup(r"y|yy|M|MMM|d|h|S|a|Z|E|é|-|\'"));
        let texts = [
            soup(
                "1|.|e|-|(|)|'|é|$|{|n|,|?|:| CASE | WHEN | THEN | END | NOT | IS |(int)|COALESCE(|9223372036854775807|*",
            ),
            format!("ToDate('{date}', '{pattern}')"),
            format!("ToString(CurrentTime(), '{pattern}')"),
            format!("AddDuration(CurrentTime(), 'P{}')", soup("1|-|2147483647|.|Y|M|T|H|S|é|S")),
        ];
        values += texts.iter().filter(|text| evaluate(text).is_ok()).count();
    }
    assert!(values > 10_000);
}
