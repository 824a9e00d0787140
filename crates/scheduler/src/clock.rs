use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tidemill_calendar::{Cadence, just_before};
use tidemill_model::{CatchUp, Error, Name, PipelineId, Result, Rule, Trigger};

/// How many unbroken stretches of past due times a rule remembers, in case the clock steps back into one.
const REMEMBERED_STRETCHES: usize = 4;

/// The most runs that a `start` in the past may call for.
const MOST_OWED: u64 = 100_000;

/// A rule and how far it has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clock {
    pub name: Name,
    pub rule: Rule,
    pub next: Option<Next>,
    /// When the rule's "when" took effect.
    anchor: Timestamp,
    /// The due times that have had their outcome, oldest stretch first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    fired: Vec<Stretch>,
    /// Whether `next` directly follows the last stretch.
    unbroken: bool,
    /// Due times that will each run, and have no run yet. A stretch takes the same room however long it is.
    #[serde(default, skip_serializing_if = "VecDeque::is_empty")]
    backlog: VecDeque<(Stretch, Trigger)>,
    #[serde(skip, default = "never")]
    cadence: Cadence,
}

fn never() -> Cadence {
    Cadence::Never
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Next {
    pub due: Timestamp,
    /// The due time with its jitter.
    pub start: Timestamp,
}

/// Consecutive due times, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stretch {
    pub first: Timestamp,
    pub last: Timestamp,
}

impl Clock {
    pub(crate) fn new(name: Name, rule: &Rule, now: Timestamp) -> Result<Self> {
        let (fired, backlog) = (Vec::new(), VecDeque::new());
        Self { name, rule: rule.clone(), next: None, anchor: now, fired, unbroken: false, backlog, cadence: never() }
            .restored()
    }

    pub(crate) fn restored(mut self) -> Result<Self> {
        self.cadence = self.rule.cadence().map_err(|(_, error)| error)?;
        Ok(self)
    }

    /// Takes over from the same rule of the previous version. Returns the backlog that a new "when" drops.
    pub(crate) fn succeed(&mut self, earlier: Option<Self>, id: &PipelineId, now: Timestamp) -> Vec<(Timestamp, u64)> {
        let (mut dropped, mut after) = (Vec::new(), now);
        match earlier {
            Some(earlier) if earlier.cadence == self.cadence => {
                *self = Self { name: self.name.clone(), rule: self.rule.clone(), ..earlier };
                return dropped;
            }
            Some(mut earlier) => {
                dropped = earlier.drop_backlog();
                self.fired = earlier.fired;
            }
            None => after = self.owed_since(now).map_or(now, just_before),
        }
        self.aim_after(id, after);
        dropped
    }

    /// A new rule that catches up on all since a `start` in the past owes this due time, and those after it.
    fn owed_since(&self, now: Timestamp) -> Option<Timestamp> {
        let start = self.cadence.start().filter(|_| self.rule.catch_up == CatchUp::All)?;
        self.following(just_before(start)).filter(|first| *first <= now)
    }

    /// Whether a new pipeline with this rule runs at once.
    pub(crate) fn calls_for_a_first_run(&self, now: Timestamp) -> bool {
        let recurs = !matches!(self.cadence.unbounded(), Cadence::Never | Cadence::Once(_));
        recurs && self.cadence.start().is_none_or(|start| start <= now) && self.owed_since(now).is_none()
    }

    /// What is wrong with it only at this moment, and in which field.
    pub(crate) fn objection(&self, earlier: Option<&Self>, now: Timestamp) -> Option<(&'static str, Error)> {
        let is_new = earlier.is_none_or(|earlier| earlier.cadence != self.cadence);
        if let Cadence::Once(at) = self.cadence.unbounded() {
            let error = || Error::invalid(format!("{at} has passed")).remedy("give a time in the future");
            return (is_new && *at <= now).then(|| ("at", error()));
        }
        let owed = self.due_until(self.owed_since(now).filter(|_| earlier.is_none())?, now).1;
        let error = || {
            Error::invalid(format!("catching up since then takes {owed} runs, and the most is {MOST_OWED}"))
                .remedy("move `start` later, or remove `catchUp: all`")
        };
        (owed > MOST_OWED).then(|| ("start", error()))
    }

    pub fn cadence(&self) -> &Cadence {
        &self.cadence
    }

    /// The next due time and those after it.
    pub(crate) fn upcoming(&self) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next.map(|next| next.due), |due| self.following(*due))
    }

    pub fn due_after(&self, after: Timestamp) -> impl Iterator<Item = Timestamp> {
        self.cadence.series(self.anchor, after)
    }

    pub(crate) fn preceding(&self, due: Timestamp) -> Option<Timestamp> {
        self.cadence.previous(self.anchor, due)
    }

    pub(crate) fn following(&self, due: Timestamp) -> Option<Timestamp> {
        self.cadence.next(self.anchor, due)
    }

    /// The due times from `first` to `until` and their count, short of any that fired before the clock stepped back.
    pub(crate) fn due_until(&self, first: Timestamp, until: Timestamp) -> (Stretch, u64) {
        let ahead = self.fired.iter().map(|stretch| stretch.first).filter(|start| *start > first).min();
        let tally = self.cadence.tally(self.anchor, first, ahead.map_or(until, |start| until.min(just_before(start))));
        (Stretch { first, last: tally.last }, tally.count)
    }

    /// Moves on past `last`, remembering the due times from `first` as fired.
    pub(crate) fn pass(&mut self, id: &PipelineId, stretch: Stretch) {
        let follows = self.unbroken && self.next.is_some_and(|next| next.due == stretch.first);
        match self.fired.last_mut() {
            Some(latest) if follows => latest.last = stretch.last,
            _ => self.fired.push(stretch),
        }
        self.fired.drain(..self.fired.len().saturating_sub(REMEMBERED_STRETCHES));
        self.unbroken = true;
        self.aim_after(id, stretch.last);
    }

    /// Goes on from the present, if the clock has stepped back past a due time that never fired.
    pub(crate) fn rewound(&self, id: &PipelineId, now: Timestamp) -> Option<Self> {
        let mut rewound = Self { unbroken: false, anchor: self.anchor.min(now), ..self.clone() };
        rewound.aim_after(id, now);
        (rewound.next?.due < self.next?.due).then_some(rewound)
    }

    fn aim_after(&mut self, id: &PipelineId, after: Timestamp) {
        let mut due = self.following(after);
        while let Some(fired) = due.and_then(|due| self.fired.iter().find(|it| (it.first..=it.last).contains(&due))) {
            due = self.following(fired.last);
            self.unbroken = false;
        }
        self.next = due.map(|due| Next { due, start: due.checked_add(self.jitter(id, due)).unwrap_or(due) });
    }

    /// The same for a rule and a due time on any machine, and always short of the following due time.
    fn jitter(&self, id: &PipelineId, due: Timestamp) -> SignedDuration {
        let Some(most) = self.rule.jitter else { return SignedDuration::ZERO };
        let gap = self.following(due).map_or(i128::MAX, |following| following.duration_since(due).as_millis());
        let choices = gap.min(i128::from(most.nanos() / 1_000_000) + 1).max(1) as u64;
        let identity = format!("{id}/{}/{}", self.name, due.as_nanosecond());
        SignedDuration::from_millis((xxhash_rust::xxh3::xxh3_64(identity.as_bytes()) % choices) as i64)
    }

    pub(crate) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub(crate) fn defer(&mut self, stretch: Stretch, trigger: Trigger) {
        let adjoins = |(latest, same): &(Stretch, Trigger)| {
            *same == trigger && self.cadence.next(self.anchor, latest.last) == Some(stretch.first)
        };
        match self.backlog.back_mut() {
            Some(latest) if adjoins(latest) => latest.0.last = stretch.last,
            _ => self.backlog.push_back((stretch, trigger)),
        }
    }

    pub(crate) fn take_deferred(&mut self) -> Option<(Timestamp, Trigger)> {
        let (Stretch { first, last }, trigger) = self.backlog.pop_front()?;
        if let Some(first) = self.following(first).filter(|following| *following <= last) {
            self.backlog.push_front((Stretch { first, last }, trigger));
        }
        Some((first, trigger))
    }

    /// Empties the backlog, and returns each stretch's first due time and count.
    pub(crate) fn drop_backlog(&mut self) -> Vec<(Timestamp, u64)> {
        let counted = |Stretch { first, last }| (first, self.cadence.tally(self.anchor, first, last).count);
        std::mem::take(&mut self.backlog).into_iter().map(|(stretch, _)| counted(stretch)).collect()
    }
}
