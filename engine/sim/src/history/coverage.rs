use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

/// How often each rule had something to judge, so that none can pass by never applying.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage(BTreeMap<&'static str, u64>);

impl Coverage {
    pub fn count(&self, case: &str) -> u64 {
        self.0.get(case).copied().unwrap_or(0)
    }

    pub(crate) fn note(&mut self, case: &'static str) {
        self.add(case, 1);
    }

    pub(crate) fn add(&mut self, case: &'static str, count: u64) {
        *self.0.entry(case).or_default() += count;
    }
}

impl AddAssign<&Self> for Coverage {
    fn add_assign(&mut self, other: &Self) {
        other.0.iter().for_each(|(case, count)| self.add(case, *count));
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(case, count)| writeln!(f, "{count:>12}  {case}"))
    }
}
