//! Gaps in a hub partition's sequence numbers. Pure.
//!
//! A gap is either retention overtaking the reader, or compaction, which loses nothing. Only the hub can say which.
//! Once it has shown one to be compaction, further ones are passed at once, and looked into now and then.

#[derive(Clone, Copy, Default)]
pub struct Gaps {
    /// While the hub is taken for compacted: its oldest event, when last asked.
    first: Option<i64>,
    /// The first missing number of the oldest gap that has been met since then.
    met: Option<i64>,
}

impl Gaps {
    /// Returns whether the gap that starts there may be passed without a question.
    pub fn pass(&mut self, missing: i64) -> bool {
        self.met.get_or_insert(missing);
        self.first.is_some()
    }

    /// A gap has been met since the hub was last asked.
    pub fn are_unchecked(&self) -> bool {
        self.met.is_some()
    }

    /// The hub's oldest event is `first`, and it still has the reader's position. If retention has come up to a gap that
    /// was passed, so that events may have expired in it, returns where that began, and the next gap is asked about.
    pub fn check(&mut self, first: i64) -> Option<i64> {
        let met = self.met.take();
        let doubtful = met.filter(|missing| first > *missing && self.first.is_some_and(|before| before != first));
        self.first = (doubtful.is_none() && self.first.or(met).is_some()).then_some(first);
        doubtful
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_gap_is_asked_about_until_retention_comes_near() {
        let mut gaps = Gaps::default();
        assert_eq!(gaps.check(0), None);
        assert!(!gaps.pass(10) && gaps.are_unchecked());
        assert_eq!(gaps.check(0), None);
        assert!(gaps.pass(20) && gaps.pass(30) && gaps.are_unchecked());
        assert_eq!((gaps.check(15), gaps.are_unchecked()), (None, false));
        assert!(gaps.pass(40) && gaps.pass(50));
        assert_eq!(gaps.check(45), Some(40));
        assert!(!gaps.pass(60));
    }
}
