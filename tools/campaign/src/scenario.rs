//! A seed, less what is left out of it, and the cutting down of one that fails.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use clap::ValueEnum;

use crate::plan::Plan;
use crate::{Kind, Recording, run};

/// All that decides a run. It shows as the arguments that replay it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scenario {
    /// Decides everything.
    pub seed: u64,
    /// What is left out.
    pub without: BTreeSet<Kind>,
    /// If set, the other steps are left out.
    pub steps: Option<Steps>,
}

/// Numbers of steps, which read and show as `3,10-14`, or as `none`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Steps(pub(crate) BTreeSet<u32>);

impl Scenario {
    /// The whole of a seed.
    pub fn of(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    /// Leaves out all the kinds and steps without which the same promise still breaks. `None` if
    /// none breaks.
    pub fn shrunk(&self) -> Option<Self> {
        let broken = |it: &Self| run(it, Recording::default()).violation.map(|it| it.promise);
        let promise = broken(self)?;
        let mut least = self.clone();
        least.steps.get_or_insert_with(|| Steps((0..Plan::of(self).steps).collect()));
        let try_cut = |least: &mut Self, cut: &dyn Fn(&mut Self)| {
            let mut less = least.clone();
            cut(&mut less);
            if less != *least && broken(&less) == Some(promise) {
                *least = less;
            }
        };
        loop {
            let before = least.clone();
            for &kind in Kind::value_variants().iter().filter(|kind| kind.is_setting()) {
                try_cut(&mut least, &|less| _ = less.without.insert(kind));
            }
            for run_len in [64, 16, 4, 1] {
                let steps: Vec<_> = least.steps.iter().flat_map(|it| it.0.clone()).collect();
                for cut in steps.chunks(run_len).rev() {
                    try_cut(&mut least, &|less| {
                        less.steps
                            .iter_mut()
                            .for_each(|it| it.0.retain(|step| !cut.contains(step)));
                    });
                }
            }
            if least == before {
                return Some(least.without_idle_words());
            }
        }
    }

    /// Without the kinds that the seed does not have anyway.
    fn without_idle_words(mut self) -> Self {
        let digest = |it: &Self| run(it, Recording::default()).digest;
        let expected = digest(&self);
        for kind in self.without.clone() {
            self.without.remove(&kind);
            if digest(&self) != expected {
                self.without.insert(kind);
            }
        }
        self
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--first-seed {} --seeds 1", self.seed)?;
        if !self.without.is_empty() {
            let names: Vec<_> = self.without.iter().map(Kind::to_string).collect();
            write!(f, " --without {}", names.join(","))?;
        }
        self.steps.iter().try_for_each(|steps| write!(f, " --steps {steps}"))
    }
}

impl fmt::Display for Steps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps: Vec<_> = self.0.iter().copied().collect();
        let runs = steps.chunk_by(|one, next| one + 1 == *next).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&if steps.is_empty() {
            "none".into()
        } else {
            runs.collect::<Vec<_>>().join(",")
        })
    }
}

impl FromStr for Steps {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut steps = BTreeSet::new();
        for run in text.split(',').filter(|_| text != "none") {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            match (first.parse::<u16>(), last.parse::<u16>()) {
                (Ok(first), Ok(last)) if first <= last => {
                    steps.extend(u32::from(first)..=last.into())
                }
                _ => return Err(format!("{run:?} is no step or range; write them as 3,10-14")),
            }
        }
        Ok(Self(steps))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_read_as_they_show() {
        for text in ["none", "7", "0-2,5,9-10"] {
            assert_eq!(text.parse::<Steps>().unwrap().to_string(), text);
        }
        for text in ["", "3-1", "1,,2", "x", "1-99999999"] {
            assert!(text.parse::<Steps>().is_err(), "{text}");
        }
    }
}
