use super::Step::*;
use nix::sys::signal::Signal;

use super::*;

const TERM: Cause = Cause::Signal(Signal::SIGTERM);
const INT: Cause = Cause::Signal(Signal::SIGINT);
const HUP: Cause = Cause::Signal(Signal::SIGHUP);
const CAUSES: [Cause; 8] =
    [TERM, INT, HUP, Cause::Keyboard, Cause::Deadline, Cause::FrontDied, Cause::ParentDied, Cause::ReaderGone];

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn times(grace: Option<u64>, budget: Option<u64>) -> Times {
    let budget = budget.map(ms);
    let grace_is_set = grace.is_some();
    Times {
        grace: Some(ms(grace.unwrap_or(180_000))),
        grace_is_set,
        kill_after: None,
        budget,
        budget_after_parent: budget,
        ..Times::default()
    }
}

/// The steps taken, with their times in milliseconds, against an engine that never stops.
fn play(class: Class, times: Times, events: &[(u64, Cause)], skipped: &[Step]) -> Vec<(Step, u64)> {
    let mut ladder = Ladder::new(class, times);
    let mut events = events.iter().peekable();
    let mut steps = Vec::new();
    let mut now = Duration::ZERO;
    for _ in 0..100 {
        if let Some(&(at, cause)) = events.next_if(|(at, _)| ladder.due().is_none_or(|due| ms(*at) < due)) {
            now = ms(at);
            ladder.cancel(now, cause);
        } else if let Some(due) = ladder.due() {
            now = now.max(due);
        } else {
            return steps;
        }
        ladder.advance(now, |step| {
            let applies = !skipped.contains(&step);
            steps.extend(applies.then_some((step, now.as_millis() as u64)));
            applies
        });
    }
    panic!("the ladder does not end");
}

#[test]
fn each_class_climbs_its_table() {
    let climb = |class| play(class, times(None, None), &[(0, Cause::Deadline)], &[]);
    let writes = [
        (Interrupt, 0),
        (Disconnect, 360_000),
        (KillProviders, 372_000),
        (Save, 372_000),
        (SecondInterrupt, 732_000),
        (KillGroup, 742_000),
    ];
    assert_eq!(climb(Class::Writes), writes);
    assert_eq!(
        climb(Class::Reads),
        [(Interrupt, 0), (SecondInterrupt, 180_000), (KillProviders, 182_000), (KillGroup, 192_000)]
    );
    assert_eq!(climb(Class::Deaf), [(Interrupt, 0), (KillGroup, 10_000)]);
    assert_eq!(climb(Class::Test), [(Interrupt, 0), (Disconnect, 180_000), (KillProviders, 192_000), (Save, 192_000)]);
}

#[test]
fn the_save_keeps_its_minute_without_providers_and_under_a_budget() {
    let steps = play(Class::Writes, times(Some(500), Some(2_000)), &[(0, TERM)], &[Disconnect, KillProviders]);
    assert_eq!(steps, [(Interrupt, 0), (Save, 500), (SecondInterrupt, 60_500), (KillGroup, 61_500)]);
}

#[test]
fn a_budget_leaves_the_grace_half_and_the_save_a_fifth() {
    let steps = play(Class::Writes, times(None, Some(10_000)), &[(0, INT), (7_500, TERM)], &[]);
    assert_eq!(steps[..3], [(Interrupt, 0), (Disconnect, 5_000), (KillProviders, 8_000)]);
    let steps = play(Class::Writes, times(None, Some(10_000)), &[(0, INT)], &[Disconnect]);
    assert_eq!(steps[1], (KillProviders, 8_000));
}

#[test]
fn a_runners_budget_rests_on_evidence_and_overtime_extends_it() {
    let runner = Times { needs_evidence: true, budget_after_parent: Some(ms(5_000)), ..times(None, Some(10_000)) };
    let forced_at = |times, events: &[_]| play(Class::Writes, times, events, &[])[1..3].to_vec();
    let unhurried = [(Disconnect, 360_000), (KillProviders, 372_000)];
    assert_eq!(forced_at(runner, &[(0, INT)]), unhurried);
    assert_eq!(forced_at(runner, &[(0, Cause::Deadline), (9_000, INT)]), unhurried);
    assert_eq!(forced_at(runner, &[(0, Cause::Stop)]), unhurried);
    assert_eq!(forced_at(runner, &[(0, INT), (7_500, TERM)]), [(Disconnect, 10_000), (KillProviders, 11_500)]);

    let cancel = [(0, INT), (7_500, TERM), (10_000, Cause::FrontDied), (15_000, Cause::Stop)];
    let with = |overtime| Times { overtime: Some(ms(overtime)), ..runner };
    assert_eq!(forced_at(with(120_000), &cancel), [(Disconnect, 91_500), (KillProviders, 103_500)]);
    assert_eq!(forced_at(with(20_000), &cancel), [(Disconnect, 11_500), (KillProviders, 23_500)]);
    assert_eq!(forced_at(with(20_000), &[(0, Cause::Stop)]), [(Disconnect, 4_000), (KillProviders, 16_000)]);
}

#[test]
fn a_hosts_budget_counts_from_its_own_signal() {
    let steps = play(Class::Writes, times(None, Some(30_000)), &[(0, Cause::Deadline), (60_000, TERM)], &[]);
    assert_eq!(steps[1..3], [(Disconnect, 75_000), (KillProviders, 84_000)]);
}

#[test]
fn only_a_later_signal_or_the_fronts_death_means_that_time_is_nearly_up() {
    let forced_at = |second| play(Class::Writes, times(None, None), &[(0, TERM), second], &[])[1].1;
    assert_eq!(forced_at((20_000, INT)), 25_000);
    assert_eq!(forced_at((500, Cause::FrontDied)), 5_500);
    for second in
        [(999, INT), (20_000, HUP), (20_000, Cause::Deadline), (20_000, Cause::ReaderGone), (20_000, Cause::ParentDied)]
    {
        assert_eq!(forced_at(second), 360_000, "{second:?}");
    }
}

#[test]
fn ctrl_c_starts_no_clock_and_each_further_press_climbs_a_step() {
    let key = Cause::Keyboard;
    let echoes = [(0, key), (5, INT), (10, Cause::ParentDied), (300, key), (9_000, Cause::ReaderGone)];
    assert_eq!(play(Class::Writes, times(None, Some(10_000)), &echoes, &[]), [(Interrupt, 0)]);
    let presses = [(0, key), (2_000, key), (3_000, key), (3_100, key), (9_000, key)];
    let steps = [
        (Interrupt, 0),
        (Disconnect, 2_000),
        (KillProviders, 3_000),
        (Save, 3_000),
        (SecondInterrupt, 5_000),
        (KillGroup, 9_000),
    ];
    assert_eq!(play(Class::Writes, times(None, None), &presses, &[]), steps);
    assert_eq!(play(Class::Reads, times(Some(4_000), None), &[(0, key)], &[])[1], (SecondInterrupt, 4_000));
}

#[test]
fn under_any_order_of_events_it_ends_interrupts_once_and_is_never_early() {
    for seed in 0..20_000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let class = rng.choice([Class::Writes, Class::Test, Class::Reads, Class::Deaf]).unwrap();
        let mut times = times(rng.bool().then(|| rng.u64(..30_000)), rng.bool().then(|| rng.u64(1_000..60_000)));
        if rng.u8(..8) == 0 {
            (times.grace, times.grace_is_set) = (None, true);
        }
        let mut at = 0;
        let mut events = Vec::new();
        for _ in 0..rng.usize(1..8) {
            let spread = rng.choice([50, 2_000, 100_000]).unwrap();
            at += rng.u64(..spread);
            events.push((at, rng.choice(CAUSES).unwrap()));
        }
        let skipped = rng.choice([&[][..], &[Disconnect], &[Disconnect, KillProviders]]).unwrap();
        let steps = play(class, times, &events, skipped);
        let context = format!("seed {seed}: {class:?} {times:?} {events:?} {steps:?}");

        let table: Vec<Step> = class.table().iter().map(|row| row.0).filter(|step| !skipped.contains(step)).collect();
        assert!(
            steps.iter().zip(&table).all(|(taken, step)| taken.0 == *step) && steps.len() <= table.len(),
            "{context}"
        );
        assert_eq!(steps[0].1, events[0].0, "{context}");
        let has_clock = times.grace.is_some();
        if has_clock && class != Class::Test && events.iter().any(|event| event.1 == TERM) {
            assert_eq!(steps.last().unwrap().0, KillGroup, "{context}");
        }

        let pressed = events[1..].iter().any(|event| event.1 == Cause::Keyboard);
        if let Some(save) = steps.iter().position(|step| step.0 == Save).filter(|at| at + 1 < steps.len()) {
            assert!(steps[save + 1].1 - steps[save].1 >= if pressed { 2_000 } else { 60_000 }, "{context}");
        }
        if !pressed && let Some(&(_, forced_at)) = steps.get(1) {
            assert!(has_clock, "{context}");
            let grace = times.for_class(class).grace.unwrap().as_millis() as u64;
            let unhurried = steps[0].1 + if class == Class::Deaf { grace.clamp(1_000, 10_000) } else { grace };
            let hurried = events
                .iter()
                .enumerate()
                .filter(|(_, event)| !matches!(event.1, Cause::Deadline | Cause::ReaderGone | Cause::Keyboard))
                .flat_map(|(index, &(at, cause))| {
                    let last_call = (index > 0 || cause == Cause::FrontDied).then_some(at + 5_000);
                    times.budget.map(|budget| at + budget.as_millis() as u64 / 2).into_iter().chain(last_call)
                });
            assert!(forced_at >= hurried.fold(unhurried, u64::min), "{context}");
        }
    }
}
