use tidemill_model::{Decision, Error, Report, RunState};
use tidemill_scheduler::{Event, Pause, Stop};

use crate::world::{World, at, id, seconds};

/// A command that is due each minute. `rule` holds the rule's other fields, each after a comma.
fn minutely(rule: &str) -> String {
    format!(r#""command": "true", "schedule": {{ "every": "1m" {rule} }}"#)
}

fn world(spec: &str, duration: i64) -> World {
    let mut world = World::new(8);
    (world.now, world.duration) = (10, duration);
    world.apply("p", spec);
    world
}

#[track_caller]
fn assert_story(world: &World, expected: &str) {
    assert_eq!(world.story().join("; "), expected);
}

#[test]
fn only_a_new_sync_with_a_live_rule_starts_at_once() {
    for (spec, expected) in [
        (r#""schedule": { "every": "1m" }"#, "10 p first 10; 60 p schedule 60"),
        (r#""schedule": { "every": "1m" }, "firstSync": false"#, "60 p schedule 60"),
        (r#""schedule": { "cron": "@every 1m" }, "command": "true""#, "70 p schedule 70"),
        (r#""schedule": { "every": "1h", "jitter": "1h" }, "command": "true", "firstSync": true"#, "10 p first 10"),
        (r#""schedule": { "cron": "never" }"#, ""),
        ("", ""),
    ] {
        let mut world = world(spec, 1);
        world.run_until(100);
        assert_story(&world, expected);
    }
}

#[test]
fn a_change_starts_nothing_and_only_a_new_when_moves_the_next_start() {
    for (changed, expected) in [
        (
            r#""schedule": { "cron": "@every 1m", "overlap": "queue" }, "timeout": "1h""#,
            "10 p first 10; 70 p schedule 70 v2",
        ),
        (r#""schedule": { "cron": "@every 1m", "jitter": "50s" }"#, "10 p first 10; 70 p schedule 70 v2"),
        (r#""schedule": { "every": "50s" }"#, "10 p first 10; 50 p schedule 50 v2"),
        (r#""schedule": { "every": "50s" }, "rollout": "manual""#, "10 p first 10; 50 p schedule 50"),
        ("", "10 p first 10"),
    ] {
        let mut world = world(r#""schedule": { "cron": "@every 1m" }"#, 1);
        world.run_until(30);
        world.apply("p", changed);
        world.run_until(90);
        assert_story(&world, expected);
    }
}

#[test]
fn a_due_time_during_a_run_follows_the_overlap_policy() {
    for (overlap, expected) in [
        ("skip", "120 p skips overlap 120; 180 p skips overlap 180"),
        ("wait", "120 p waits overlap 120; 180 p skips overlap 180; 210 p schedule 120"),
        ("queue", "120 p waits overlap 120; 180 p waits overlap 180; 210 p schedule 120"),
        ("allow", "120 p schedule 120; 180 p schedule 180"),
    ] {
        let mut world = world(&minutely(&format!(r#", "overlap": "{overlap}""#)), 150);
        world.run_until(230);
        assert_story(&world, &format!("60 p schedule 60; {expected}"));
    }
}

#[test]
fn missed_times_follow_the_catch_up_policy_after_an_outage_or_a_jump() {
    for (catch_up, expected) in [
        ("one", "200 p skips missed 60 x2; 200 p catch_up 180"),
        ("all", "200 p catch_up 60; 201 p catch_up 120; 202 p catch_up 180"),
        ("none", "200 p skips missed 60 x3"),
    ] {
        for gap in [World::crash, World::jump] {
            let mut world = world(&minutely(&format!(r#", "catchUp": "{catch_up}""#)), 1);
            gap(&mut world, 200);
            world.run_until(240);
            assert_story(&world, &format!("{expected}; 240 p schedule 240"));
        }
    }
}

#[test]
fn a_start_is_missed_once_it_is_more_than_a_minute_late() {
    for (back, expected) in [(3660, "3660 p schedule 3600"), (3661, "3661 p catch_up 3600")] {
        let mut world = world(r#""command": "true", "schedule": { "every": "1h" }"#, 1);
        world.crash(back);
        assert_story(&world, expected);
    }
}

#[test]
fn a_gap_of_decades_takes_one_entry() {
    let mut world = world(r#""command": "true", "schedule": { "every": "1s" }"#, 1);
    world.crash(1_000_000_000);
    assert_story(&world, "1000000000 p skips missed 11 x999999989; 1000000000 p catch_up 1000000000");
}

#[test]
fn after_the_clock_steps_back_no_due_time_runs_twice() {
    let mut world = world(&minutely(""), 1);
    world.run_until(130);
    world.jump(-30);
    world.run_until(180);
    assert_story(&world, "60 p schedule 60; 120 p schedule 120; 0 p schedule 0; 180 p schedule 180");
}

#[test]
fn runs_wait_for_a_slot_with_manual_ones_first() {
    let mut world = World::new(1);
    world.duration = 10;
    ["a", "b", "c"].into_iter().for_each(|name| world.apply(name, &minutely("")));
    world.run_until(65);
    world.send(Event::Sync(id("c"), Default::default())).unwrap();
    world.run_until(100);
    assert_story(
        &world,
        "60 a schedule 60; 60 b waits capacity 60; 60 c waits capacity 60; 70 c manual 60; 80 b schedule 60",
    );
}

#[test]
fn a_lost_sync_goes_on_three_times_and_a_lost_command_never() {
    for (spec, starts) in [(r#""firstSync": false"#, 4), (r#""command": "true""#, 1)] {
        let mut world = world(spec, 1000);
        world.send(Event::Sync(id("p"), Default::default())).unwrap();
        (20..30).for_each(|second| world.crash(second));
        assert_eq!(world.story().iter().filter(|line| line.ends_with("manual 10")).count(), starts);
        assert_eq!(world.story().iter().filter(|line| line.ends_with("lost")).count(), starts);
    }
}

#[test]
fn a_timeout_fails_a_run_and_a_cancel_cancels_it() {
    let mut world = world(&(minutely("") + r#", "timeout": "20s""#), 1000);
    world.run_until(125);
    world.send(Event::Cancel(id("p"))).unwrap();
    assert_story(&world, "60 p schedule 60; 80 p failed; 120 p schedule 120; 125 p cancelled");
    assert!(world.send(Event::Cancel(id("p"))).is_err());
}

#[test]
fn paused_times_are_never_made_up() {
    let mut world = world(&minutely(r#", "catchUp": "all""#), 1);
    world.send(Event::Pause(id("p"), Pause { until: Some(at(150)), reason: None })).unwrap();
    let refusal = world.send(Event::Sync(id("p"), Default::default())).unwrap_err();
    assert_eq!(refusal.message, "workspaces/default/pipelines/p is paused; resume it first");
    world.crash(190);
    assert_story(&world, "190 p skips paused 60; 190 p skips paused 120; 190 p schedule 180");
}

#[test]
fn jitter_delays_starts_within_the_gap_and_differs_between_pipelines() {
    let mut world = World::new(100);
    (0..20)
        .for_each(|number| world.apply(&format!("p{number}"), &minutely(r#", "jitter": "10m", "overlap": "queue""#)));
    world.run_until(119);
    let delays: std::collections::BTreeSet<_> = (world.ledger.iter())
        .filter(|entry| matches!(entry.decision, Decision::Started { due, .. } if due == at(60)))
        .map(|entry| seconds(entry.time) as i64 - 60)
        .collect();
    assert!(delays.len() > 10 && delays.iter().all(|delay| (0..60).contains(delay)), "{delays:?}");
}

#[test]
fn with_overlap_allowed_only_the_missed_times_go_one_by_one() {
    let mut world = world(&minutely(r#", "overlap": "allow", "catchUp": "all""#), 70);
    world.crash(130);
    world.run_until(240);
    assert_story(&world, "130 p catch_up 60; 180 p schedule 180; 200 p catch_up 120; 240 p schedule 240");
}

#[test]
fn a_version_that_keeps_a_position_never_overlaps_under_a_newer_rule() {
    let mut world = world(r#""source": { "ref": "s", "streams": [{ "name": "t", "sync": "incremental" }] }"#, 70);
    world.apply("p", r#""rollout": "manual", "schedule": { "every": "1m", "overlap": "allow" }"#);
    world.run_until(130);
    assert_story(&world, "60 p schedule 60; 120 p waits overlap 120; 130 p schedule 120");
}

#[test]
fn a_pause_within_the_jitter_of_a_start_does_not_skip_it() {
    let mut world = world(r#""command": "true", "schedule": { "every": "1h", "jitter": "1h" }"#, 1);
    world.run_until(3601);
    world.send(Event::Pause(id("p"), Pause::default())).unwrap();
    world.send(Event::Resume(id("p"))).unwrap();
    assert_story(&world, "");
    world.run_until(7199);
    assert!(world.story()[0].ends_with("schedule 3600"));
}

#[test]
fn shutdowns_never_use_up_a_syncs_tries_and_a_cancel_outlives_a_crash() {
    let mut world = world("", 1000);
    world.send(Event::Sync(id("p"), Default::default())).unwrap();
    for run in 1..=5 {
        let report = Report::failed(Error::cancelled());
        world.send(Event::Finished { run, report, stopped: Some(Stop::Shutdown) }).unwrap();
    }
    world.step(Event::Cancel(id("p")), at(10)).unwrap();
    world.crash(20);
    assert_eq!(world.runs.values().map(|run| run.state).collect::<Vec<_>>(), [RunState::Lost; 6]);
}

#[test]
fn a_start_or_a_single_time_decides_the_first_run() {
    for (rule, expected) in [
        (format!(r#""at": "{}""#, at(50)), "50 p schedule 50"),
        (format!(r#""repeat": "1 minute", "start": "{}""#, at(30)), "30 p schedule 30; 90 p schedule 90"),
        (
            format!(r#""repeat": "1 minute", "start": "{}""#, at(-90)),
            "10 p first 10; 30 p schedule 30; 90 p schedule 90",
        ),
        (
            format!(r#""repeat": "1 minute", "start": "{}", "end": "{}", "catchUp": "all""#, at(-90), at(90)),
            "10 p catch_up -90; 11 p catch_up -30; 30 p schedule 30",
        ),
    ] {
        let spec = format!(r#""schedule": {{ {rule} }}"#);
        let mut world = world(&spec, 1);
        world.run_until(100);
        world.apply("p", &spec);
        assert_story(&world, expected);
    }
}
