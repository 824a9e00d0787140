//! Turns the lines of a crontab into command pipelines that behave as they did under cron.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use tidemill_model::{
    At, CatchUp, Command, Credential, Document, Error, Metadata, Name, Overlap, Pipeline, Result, Rule, Spec,
};

/// A crontab, and what cron knew of its host.
pub struct Crontab<'a> {
    pub name: &'a str,
    pub text: &'a str,
    /// Whether a user stands between a line's time and its command.
    pub has_users: bool,
    /// What each pipeline's name starts with.
    pub prefix: &'a str,
    pub zone: &'a str,
    pub home: Option<PathBuf>,
}

/// What became of a line.
pub struct Job {
    pub line: usize,
    pub document: Option<Document>,
    /// What could not be carried over.
    pub notes: Vec<String>,
}

enum Line<'a> {
    Blank,
    Comment(&'a str),
    Variable(&'a str, &'a str),
    /// Its time, and all that follows.
    Job(Vec<&'a str>, &'a str),
}

fn word(text: &str) -> (&str, &str) {
    text.split_once([' ', '\t']).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

fn unquoted(text: &str) -> &str {
    let text = text.trim();
    ['"', '\''].iter().find_map(|quote| text.strip_circumfix(*quote, *quote)).unwrap_or(text)
}

fn lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    text.lines().map(str::trim_start).map(|line| match line.split_once('=') {
        _ if line.is_empty() => Line::Blank,
        _ if line.starts_with('#') => Line::Comment(line.trim_start_matches('#').trim()),
        Some((name, value)) if !name.trim().contains([' ', '\t']) && !name.is_empty() => {
            Line::Variable(unquoted(name), unquoted(value))
        }
        _ => {
            // A leading `-` only keeps a job out of cron's log.
            let mut rest = line.trim_start_matches('-');
            let count = if rest.starts_with('@') { 1 } else { 5 };
            let time = (0..count).map(|_| {
                let (field, after) = word(rest);
                rest = after;
                field
            });
            Line::Job(time.collect(), rest)
        }
    })
}

/// The first `%` ends the command, and the others end the lines of its input.
fn command_and_input(text: &str) -> (String, Option<String>) {
    let (mut parts, mut part, mut chars) = (Vec::new(), String::new(), text.chars());
    while let Some(c) = chars.next() {
        match c {
            '%' => parts.push(std::mem::take(&mut part)),
            '\\' => match chars.next() {
                Some('%') => part.push('%'),
                other => part.extend([c].into_iter().chain(other)),
            },
            _ => part.push(c),
        }
    }
    parts.extend((parts.is_empty() || !part.is_empty()).then_some(part));
    let command = parts.remove(0);
    (command, parts.into_iter().map(|line| line + "\n").reduce(|all, line| all + &line))
}

/// The first program of a line that does more than test or wrap, or the script that an interpreter is given.
fn program_of(command: &str) -> Option<&str> {
    const GUARDS: [&str; 10] = ["if", "test", "[", "[[", "cd", "command", "sleep", "fi", "export", "umask"];
    const WRAPPERS: [&str; 16] = [
        "then", "exec", "sh", "bash", "env", "nice", "ionice", "flock", "sudo", "timeout", "python", "python3", "php",
        "node", "ruby", "perl",
    ];
    command.split([';', '&', '|']).find_map(|part| {
        let is_an_argument = |it: &&str| {
            it.starts_with(|c: char| c == '-' || c.is_ascii_digit()) || it.contains('=') || it.ends_with("lock")
        };
        let words = part.split_whitespace().filter(|word| !is_an_argument(word));
        let mut programs = words.filter_map(|word| word.rsplit('/').next()?.split('.').next());
        programs
            .find(|it| !["(", "{", "!", ""].contains(it) && !WRAPPERS.contains(it))
            .filter(|it| !GUARDS.contains(it))
    })
}

/// Each name that is taken, with the last number that was tried after it.
type Names = HashMap<String, u32>;

fn name_for(prefix: &str, command: &str, taken: &mut Names) -> Result<Name> {
    let program = program_of(command).unwrap_or("job");
    let whole = if prefix.is_empty() || prefix == program { program.into() } else { format!("{prefix}-{program}") };
    let plain: String = whole
        .to_ascii_lowercase()
        .chars()
        .filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c))
        .take(50)
        .collect();
    let stem = Some(plain.trim_start_matches(['-', '_'])).filter(|it| !it.is_empty()).unwrap_or("job");
    let mut name = stem.to_owned();
    while taken.contains_key(&name) {
        name = format!("{stem}-{}", taken.entry(stem.into()).and_modify(|last| *last += 1).or_insert(1));
    }
    taken.insert(name.clone(), 1);
    name.parse()
}

impl Crontab<'_> {
    /// The word after each job's time.
    pub fn first_words(text: &str) -> impl Iterator<Item = &str> {
        lines(text).filter_map(|line| if let Line::Job(_, rest) = line { Some(word(rest).0) } else { None })
    }

    pub fn import(&self) -> Result<Vec<Job>> {
        let (mut jobs, mut variables, mut comment, mut names) = (Vec::new(), BTreeMap::new(), None, Names::new());
        for (line, number) in lines(self.text).zip(1..) {
            let above = comment.take();
            match line {
                Line::Blank => {}
                Line::Comment(text) => comment = Some(text),
                Line::Variable(name, value) => _ = variables.insert(name, value),
                Line::Job(time, rest) => {
                    let mut job = Job { line: number, document: None, notes: Vec::new() };
                    let made = self.document((&time, rest), &variables, &mut names, &mut job.notes);
                    job.document = made.at(format_args!("{}:{number}", self.name))?;
                    job.document
                        .iter_mut()
                        .for_each(|it| it.metadata.description = above.filter(|it| !it.is_empty()).map(Into::into));
                    jobs.push(job);
                }
            }
        }
        Ok(jobs)
    }

    fn document(
        &self,
        (time, rest): (&[&str], &str),
        variables: &BTreeMap<&str, &str>,
        names: &mut Names,
        notes: &mut Vec<String>,
    ) -> Result<Option<Document>> {
        let (user, rest) = if self.has_users { word(rest) } else { ("", rest) };
        let (line, stdin) = command_and_input(rest);
        if line.trim().is_empty() {
            let user = if self.has_users { ", a user" } else { "" };
            return Err(Error::invalid("the line has no command").remedy(format!(
                "a job is five time fields or a macro{user} and a command; a variable is NAME=value"
            )));
        }
        let Some(schedule) = self.rule(time, variables, notes)? else { return Ok(None) };
        notes.extend(self.has_users.then(|| {
            format!("cron ran it as {user}; it will run as the user of `tidemill serve`, and not in that home folder")
        }));
        if let Some(address) = variables.get("MAILTO").filter(|it| !it.is_empty()) {
            notes.push(format!("MAILTO is left out: nothing is mailed to {address}; `tidemill logs` has the output, and a Webhook tells of failures"));
        }
        notes.extend(variables.contains_key("MAILFROM").then(|| "MAILFROM is left out".into()));
        notes.extend(
            line.starts_with("* ").then(|| "its command starts with `*`; cron takes five time fields, not six".into()),
        );
        let is_crons_own = |name: &str| ["MAILTO", "MAILFROM", "CRON_TZ", "RANDOM_DELAY"].contains(&name);
        let env = variables.iter().filter(|(name, _)| !is_crons_own(name));
        let name = name_for(self.prefix, &line, names)?;
        let pipeline = Pipeline {
            schedule: Some(schedule),
            command: Some(match variables.get("SHELL").filter(|shell| **shell != "/bin/sh") {
                Some(shell) => Command::Program(vec![shell.to_string(), "-c".into(), line]),
                None => Command::Shell(line),
            }),
            stdin,
            env: env.map(|(name, value)| (name.to_string(), Credential::Text(value.to_string()))).collect(),
            dir: variables.get("HOME").filter(|it| !it.is_empty()).map(PathBuf::from).or(self.home.clone()),
            ..Pipeline::default()
        };
        let spec = Spec::Pipeline(Box::new(pipeline));
        crate::check::spec(&mut spec.clone(), "/".as_ref()).map_err(crate::Fault::into_error)?;
        let labels = self.has_users.then(|| ("user".into(), user.into())).into_iter().collect();
        Ok(Some(Document { metadata: Metadata { name, description: None, labels }, spec }))
    }

    fn rule(&self, time: &[&str], variables: &BTreeMap<&str, &str>, notes: &mut Vec<String>) -> Result<Option<Rule>> {
        // Debian's cron reads only the first three letters of a name.
        let field = |field: &&str| {
            field
                .split_inclusive([',', '-', '/'])
                .map(|part| {
                    let word = part.trim_end_matches([',', '-', '/']);
                    if word.chars().all(char::is_alphabetic) {
                        word.chars().take(3).collect::<String>() + &part[word.len()..]
                    } else {
                        part.into()
                    }
                })
                .collect::<String>()
        };
        let cron = time.iter().map(field).collect::<Vec<_>>().join(" ");
        if cron.eq_ignore_ascii_case("@reboot") || cron.contains('~') {
            notes.push(format!("the job is left out: no rule here is like {cron}"));
            return Ok(None);
        }
        let zone = variables.get("CRON_TZ").copied().filter(|it| !it.is_empty()).unwrap_or(self.zone);
        let delay = variables.get("RANDOM_DELAY").map(|minutes| format!("{minutes}m").parse()).transpose();
        let delay = delay.map_err(|_| Error::invalid("the RANDOM_DELAY above it isn't a number of minutes"))?;
        let mut rule = Rule {
            cron: Some(cron.clone()),
            timezone: Some(zone.into()),
            jitter: delay.map(tidemill_model::Duration).filter(|delay| delay.nanos() > 0),
            catch_up: Some(CatchUp::None),
            overlap: Some(Overlap::Allow),
            ..Rule::default()
        };
        match rule.cadence() {
            Err((_, error)) if error.message.contains("matches no date") => {
                notes.push(format!("{cron} matches no date, so the rule is `never`"));
                rule.cron = Some("never".into());
            }
            checked => _ = checked.map_err(|(_, error)| error)?,
        }
        if let [_, _, day, _, weekday] = time
            && ![day, weekday].contains(&&"*")
            && (day.starts_with('*') || weekday.starts_with('*'))
        {
            notes.push(format!(
                "cron needs both the day of month {day} and the weekday {weekday} to match, and here either one does; \
                 the rule is off, so keep one of them and test the other in the command"
            ));
            rule.enabled = Some(false);
        }
        Ok(Some(rule))
    }
}
