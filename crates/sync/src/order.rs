//! A table that refers to another is written after it, or its foreign keys would refuse the new rows.

use std::collections::HashSet;

use crate::Existing;

/// Puts streams into waves. All of a wave may go side by side, once the wave before has ended.
pub(crate) fn waves<T>(mut left: Vec<T>, table: impl Fn(&T) -> Option<&Existing>) -> Vec<Vec<T>> {
    let mut waves = Vec::new();
    while !left.is_empty() {
        let unwritten: HashSet<_> = left.iter().filter_map(&table).flat_map(|it| it.origins.clone()).collect();
        let waits =
            |it: &Existing| it.parents.iter().any(|parent| unwritten.contains(parent) && !it.origins.contains(parent));
        let (later, now): (Vec<_>, Vec<_>) = left.into_iter().partition(|stream| table(stream).is_some_and(waits));
        // Tables that refer to each other have no order.
        let (wave, rest) = if now.is_empty() { (later, now) } else { (now, later) };
        waves.push(wave);
        left = rest;
    }
    waves
}
