//! Each target on its seeds, and on a few seeded mutations of each.

use oorandom::Rand32;

const MUTANTS: usize = 60;

fn check(seeds: Vec<Vec<u8>>, run: fn(&[u8]) -> bool) {
    for (number, seed) in seeds.iter().enumerate() {
        assert!(run(seed), "seed {number} is refused at the door: {}", seed.escape_ascii());
    }
    let mut random = Rand32::new(1);
    for seed in seeds.iter().cycle().take(MUTANTS) {
        let mut mutant = seed.clone();
        for _ in 0..random.rand_range(1..4) {
            mutant[random.rand_range(0..seed.len() as u32) as usize] = random.rand_u32() as u8;
        }
        run(&mutant);
    }
    run(&[]);
}

macro_rules! targets {
    ($($(#[$condition:meta])* $target:ident),*) => {$(
        $(#[$condition])*
        #[test]
        fn $target() {
            check(crate::$target::seeds(), crate::$target::run);
        }
    )*};
}

targets!(
    broker,
    card,
    firmware,
    packets,
    #[cfg(feature = "command")]
    captures,
    #[cfg(feature = "command")]
    images,
    #[cfg(feature = "command")]
    text
);
