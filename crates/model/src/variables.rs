//! A pipeline's variables, and the values that they have in one run.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidemill_expr::{Expression, Value};

use crate::{Error, Result, Run};

/// What every run has, and no one can set.
pub const SYSTEM_VARIABLES: [&str; 6] =
    ["_PIPELINE", "_RUN_ID", "_ATTEMPT", "_DUE_TIME", "_PREVIOUS_DUE_TIME", "_LAST_SUCCESS_TIME"];

/// Text for each name.
pub type Values = BTreeMap<String, String>;
pub type Variables = BTreeMap<String, Variable>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected text, a number, true or false, or { expr: \"…\" }")]
pub enum Variable {
    Boolean(bool),
    Integer(i64),
    Text(String),
    Computed {
        expr: String,
    },
    /// Refused, since YAML has already made 1.1 of 1.10.
    #[schemars(skip)]
    Fraction(f64),
}

impl Variable {
    pub fn expression(&self) -> Result<Option<Expression>> {
        match self {
            Self::Computed { expr } => Ok(Some(expr.parse()?)),
            Self::Fraction(_) => {
                Err(Error::invalid("this number could lose digits")
                    .remedy("put it in quotes, or write it as an `expr`"))
            }
            _ => Ok(None),
        }
    }

    /// Text that was typed in place of this, as the same type if it is one.
    fn typed_over(&self, text: &str) -> Self {
        let alike = match self {
            Self::Boolean(_) => text.parse().ok().map(Self::Boolean),
            Self::Integer(_) => text.parse().ok().filter(|number: &i64| number.to_string() == text).map(Self::Integer),
            _ => None,
        };
        alike.unwrap_or_else(|| Self::Text(text.into()))
    }
}

impl From<tidemill_expr::Fault> for Error {
    fn from(fault: tidemill_expr::Fault) -> Self {
        Self::invalid(fault.0)
    }
}

/// Refuses to override what was never declared, which is nearly always a slip.
pub fn check_declared<'a>(declared: &Variables, mut names: impl Iterator<Item = &'a String>) -> Result<()> {
    let Some(name) = names.find(|name| !declared.contains_key(*name)) else { return Ok(()) };
    Err(Error::invalid(format!("the pipeline has no variable {name:?}"))
        .remedy("declare it under the pipeline's `variables`"))
}

impl Run {
    /// The values of [`SYSTEM_VARIABLES`], with times in `zone`.
    pub fn system_variables(&self, zone: &TimeZone) -> impl Iterator<Item = (&'static str, Value)> + use<> {
        let time = |time: Option<jiff::Timestamp>| {
            time.map_or(Value::Null, |it| Value::Time(it.to_zoned_datetime(zone.clone())))
        };
        let (name, attempt) = (Value::Text(self.pipeline.name.to_string()), Value::Integer(self.attempt.into()));
        let values = [
            name,
            Value::Integer(self.id),
            attempt,
            time(Some(self.due)),
            time(self.previous_due),
            time(self.last_success),
        ];
        SYSTEM_VARIABLES.into_iter().zip(values)
    }

    /// The text of each declared variable. The rule overrides the defaults, and the run's own `overrides` both.
    pub fn evaluate(&self, declared: &Variables, of_rule: &Variables, zone: &TimeZone) -> Result<Values> {
        let mut waiting = Vec::new();
        let mut known: BTreeMap<&str, Value> = self.system_variables(zone).collect();
        for (name, default) in declared {
            let variable = of_rule.get(name).unwrap_or(default);
            match self.overrides.get(name).map_or_else(|| variable.clone(), |text| variable.typed_over(text)) {
                Variable::Boolean(value) => _ = known.insert(name, Value::Boolean(value)),
                Variable::Integer(number) => _ = known.insert(name, Value::Integer(number)),
                Variable::Text(text) => _ = known.insert(name, Value::Text(text)),
                other => waiting.extend(other.expression().map_err(|error| error.at(name))?.map(|it| (name, it))),
            }
        }
        let now = self.due.to_zoned_datetime(zone.clone());
        while !waiting.is_empty() {
            let lacks = |(_, expression): &(_, Expression)| {
                expression.variables().into_iter().find(|it| !known.contains_key(it)).map(String::from)
            };
            let Some(ready) = waiting.iter().position(|it| lacks(it).is_none()) else {
                let unknown = waiting
                    .iter()
                    .find_map(|it| lacks(it).filter(|used| !declared.contains_key(used)).map(|used| (it.0, used)));
                return Err(match unknown {
                    Some((name, used)) => Error::invalid(format!("there is no variable ${used}")).at(name),
                    None => Error::invalid("it depends on a circle of variables").at(waiting[0].0),
                });
            };
            let (name, expression) = waiting.swap_remove(ready);
            let value = expression.evaluate(&now, &|name| known.get(name).cloned());
            known.insert(name, value.map_err(|fault| Error::from(fault).at(name))?);
        }
        Ok(declared.keys().filter_map(|name| Some((name.clone(), known.get(name.as_str())?.to_string()))).collect())
    }
}
