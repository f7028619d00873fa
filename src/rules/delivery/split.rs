//! A failing batch is sent again in halves.

#[derive(Default)]
pub struct Split {
    /// The sizes of the parts that are left, the next one last.
    parts: Vec<usize>,
    /// How many events of the batch that failed last have yet to succeed.
    unexplained: usize,
}

impl Split {
    pub fn starting_with(size: usize) -> Self {
        Self { parts: vec![size], unexplained: 0 }
    }

    pub fn next_size(&self) -> Option<usize> {
        self.parts.last().copied()
    }

    pub fn batch_failed(&mut self, size: usize) {
        self.advance(size);
        self.parts.extend([size - size / 2, size / 2]);
        self.unexplained = size;
    }

    /// Returns whether a failed batch has now succeeded whole, so that it had failed by chance.
    pub fn succeeded(&mut self, size: usize) -> bool {
        self.advance(size);
        let was = self.unexplained;
        self.unexplained = was.saturating_sub(size);
        was > 0 && self.unexplained == 0
    }

    /// An event has failed alone, which explains its batch.
    pub fn explained(&mut self) {
        self.unexplained = 0;
    }

    /// So many events have left the queue.
    pub fn advance(&mut self, size: usize) {
        let left = self.parts.pop().unwrap_or(0).saturating_sub(size);
        self.parts.extend((left > 0).then_some(left));
    }
}
