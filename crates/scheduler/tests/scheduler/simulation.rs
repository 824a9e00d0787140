//! Random histories. A failure names its seed, which replays exactly.

use std::collections::HashSet;

use fastrand::Rng;
use tidemill_model::{Decision, RunState, SkipReason, Trigger};
use tidemill_scheduler::{Event, Pause};

use crate::world::{World, at, id, seconds};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const SLOTS: usize = 2;
const INTERVAL: i64 = 30;

fn spec(random: &mut Rng, name: &str) -> String {
    let overlap = if name == "d" { "allow" } else { ["skip", "wait", "queue"][random.usize(..3)] };
    let (catch_up, jitter) = (["one", "all", "none"][random.usize(..3)], ["1ms", "10s"][random.usize(..2)]);
    let rule =
        format!(r#""every": "{INTERVAL}s", "overlap": "{overlap}", "catchUp": "{catch_up}", "jitter": "{jitter}""#);
    format!(r#""schedule": {{ {rule} }}, "timeout": "2m" {}"#, if name == "a" { r#", "command": "true""# } else { "" })
}

/// Ends with every rule removed and every run over.
fn history(seed: u64, is_forgetful: bool, clock_steps_back: bool) -> World {
    let (mut world, mut random) = (World::new(SLOTS), Rng::with_seed(seed));
    world.is_forgetful = is_forgetful;
    NAMES.iter().for_each(|name| world.apply(name, &spec(&mut random, name)));
    let mut steps_back = 0;
    for _ in 0..60 {
        let (name, soon) = (NAMES[random.usize(..NAMES.len())], world.now + random.i64(1..100));
        world.duration = [1, 5, 40, 200][random.usize(..4)];
        match random.u8(..14) {
            0 => world.crash(soon + random.i64(0..400)),
            1 => world.jump(soon + random.i64(0..400)),
            2 if clock_steps_back && steps_back < 2 => {
                steps_back += 1;
                world.jump(world.now - random.i64(1..200));
            }
            3 => world.apply(name, &spec(&mut random, name)),
            4 => _ = world.send(Event::Sync(id(name), Default::default())),
            5 => _ = world.send(Event::Cancel(id(name))),
            6 => _ = world.send(Event::Pause(id(name), Pause { until: random.bool().then(|| at(soon)), reason: None })),
            7 | 8 => _ = world.send(Event::Resume(id(name))),
            _ => world.run_until(soon),
        }
    }
    world.duration = 1;
    world.run_until((world.now.div_euclid(INTERVAL) + 2) * INTERVAL - 1);
    NAMES.iter().for_each(|name| world.apply(name, ""));
    world.run_until(world.now + 10_000);
    world
}

#[test]
fn every_due_time_has_exactly_one_outcome() {
    for seed in 0..300 {
        let world = history(seed, false, false);
        for name in NAMES {
            let runs = world.runs.values().filter(|run| run.pipeline == id(name) && run.rule.is_some());
            let first_tries = runs.filter(|run| run.resumed == 0 && seconds(run.due) > 0.0);
            let had_a_run: Vec<_> = first_tries.map(|run| (seconds(run.due) as i64, run.started.is_some())).collect();
            let mut outcomes: Vec<_> = had_a_run.iter().map(|(due, _)| *due).collect();
            for entry in
                world.ledger.iter().filter(|entry| entry.rule.is_some() && entry.pipeline == Some(id(name).name))
            {
                let Decision::Skipped { due, count, reason } = entry.decision else { continue };
                let due = seconds(due) as i64;
                // A pause drops a waiting run, and says so too.
                if !(reason == SkipReason::Paused && count == 1 && (due == 0 || outcomes.contains(&due))) {
                    outcomes.extend((0..count as i64).map(|nth| due + nth * INTERVAL));
                }
            }
            outcomes.sort_unstable();
            let expected: Vec<_> = (1..=(world.now - 10_000) / INTERVAL).map(|nth| nth * INTERVAL).collect();
            assert_eq!(outcomes, expected, "seed {seed}, pipeline {name}");
        }
    }
}

#[test]
fn runs_keep_to_their_slots_start_once_and_all_end() {
    for seed in 0..300 {
        let world = history(seed, false, true);
        let (mut running, mut paused, mut started) = (Vec::new(), HashSet::new(), HashSet::new());
        for entry in &world.ledger {
            let name = entry.pipeline.as_ref().unwrap().as_str();
            match entry.decision {
                Decision::Started { run, trigger, due, .. } => {
                    assert!(name == "d" || running.iter().all(|(_, other)| *other != name), "seed {seed}: overlap");
                    assert!(running.len() < SLOTS && !paused.contains(name), "seed {seed}: {entry:?}");
                    let is_scheduled = matches!(trigger, Trigger::Schedule | Trigger::CatchUp);
                    assert!(
                        !is_scheduled || started.insert((name, due, world.runs[&run].resumed)),
                        "seed {seed}: {entry:?}"
                    );
                    running.push((run, name));
                }
                Decision::Finished { run, .. } => running.retain(|(other, _)| *other != run),
                Decision::Paused { .. } => _ = paused.insert(name),
                Decision::Resumed => _ = paused.remove(name),
                _ => {}
            }
        }
        assert!(world.runs.values().all(|run| !run.state.is_active()), "seed {seed}: a run is stuck");
        assert!(world.runs.values().any(|run| run.state == RunState::Succeeded));
    }
}

#[test]
fn the_store_holds_all_that_decisions_depend_on() {
    for seed in 0..20 {
        let (forgetful, steady) = (history(seed, true, false), history(seed, false, false));
        assert_eq!(forgetful.runs.len(), steady.runs.len(), "seed {seed}");
        forgetful.runs.values().zip(steady.runs.values()).for_each(|(a, b)| assert_eq!(a, b, "seed {seed}"));
    }
}
