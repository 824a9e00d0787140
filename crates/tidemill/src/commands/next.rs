//! `next`.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use tidemill_app::{DueTime, DueTimes};
use tidemill_calendar::Moment;
use tidemill_model::{At, Duration, Error, Result, Rule};

use crate::cli::{Global, Next};
use crate::client::{Client, Intent};
use crate::output::Output;

pub fn next(global: &Global, options: &Next, out: &mut Output) -> Result<()> {
    let Next { name, cron, every, timezone, from, count } = options;
    let after = |zone| from.as_ref().map_or(Ok(Timestamp::now()), |from| moment(from, zone).at("--from"));
    let DueTimes { rules, times, .. } = match name {
        Some(name) => {
            let from = from
                .as_ref()
                .map(|from| from.parse::<Moment>())
                .transpose()
                .map_err(|it| Error::from(it).at("--from"))?;
            let path =
                format!("pipelines/{name}/next?{}count={count}", from.map_or_default(|it| format!("after={it}&")));
            Client::new(global, Intent::Look)?.get(&path)?
        }
        None => {
            let every = every.as_ref().map(|every| every.parse().map(Duration)).transpose();
            let every = every.map_err(|refusal| Error::from(refusal).at("--every"))?;
            let rule = Rule { cron: cron.clone(), every, timezone: timezone.clone(), ..Rule::default() };
            let cadence =
                rule.cadence().map_err(|(field, error)| error.at(format_args!("--{}", field.unwrap_or_default())))?;
            let zone = rule.zone(&cadence);
            let after = after(&zone)?;
            let times = cadence.series(after, after).take(*count as usize).map(|time| DueTime::new(time, &zone));
            DueTimes { rules: vec![format!("{rule:#}")], times: times.collect(), warnings: Vec::new() }
        }
    };
    if !out.json {
        rules.iter().try_for_each(|rule| out.line(rule))?;
    }
    out.table(&times, (["UTC", "LOCAL", "DAY"], "it is never due"), |due| {
        let day = due.local.parse::<DateTime>().map(|local| local.strftime("%a").to_string());
        [due.time.to_string(), due.local.clone(), day.unwrap_or_default()]
    })
}

/// A time with an offset, or a date or a date and time in `zone`.
pub fn moment(text: &str, zone: &TimeZone) -> Result<Timestamp> {
    text.parse::<Moment>()?.instant(zone).ok_or_else(|| Error::invalid("it is out of range"))
}
