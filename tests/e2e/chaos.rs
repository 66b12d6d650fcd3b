//! Seeded random moves on real clusters. After each, repeating the command or `start cluster` must
//! give a healthy cluster with its data, or an error whose hint does.

mod health;
mod kills;
mod moves;

use std::collections::BTreeMap;

use self::moves::Game;
use crate::checks::dev_on;

#[test]
fn moves_on_podman() {
    play("podman", 18301);
}

#[test]
fn moves_on_docker() {
    play("docker", 18302);
}

#[allow(clippy::print_stdout, reason = "a failure is understood from the moves before it")]
fn play(engine: &str, port: u16) {
    let number = |name, default: u64| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (seed, count) = (number("TESTBED_SEED", 1), number("TESTBED_MOVES", 100));
    let mut game =
        Game::new(dev_on(engine).cluster(&format!("chaos-{engine}")), seed ^ u64::from(port), port);
    let mut tally = BTreeMap::<_, usize>::new();
    for turn in 1..=count {
        let began = std::time::Instant::now();
        let name = game.play();
        *tally.entry(name).or_default() += 1;
        println!("{engine} {turn} {:.0?}: {}", began.elapsed(), game.take_log());
    }
    let cut_short = game.cut_short;
    game.end();
    println!("{engine}: {count} moves from seed {seed}, {cut_short} commands cut short: {tally:?}");
}
